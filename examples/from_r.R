# Refit LDA on iris from R: leave-one-out, then 10,000 bootstrap samples.
# Run `Rscript from_r.R` in this folder, with `manyfit` on the PATH.

folder <- tempfile()
dir.create(folder)
stopifnot(file.copy("from_r.c", folder))
setwd(folder)
Sys.setenv(
  PKG_CPPFLAGS = system2("manyfit", c("config", "--cflags"), stdout = TRUE),
  PKG_LIBS = system2("manyfit", c("config", "--libs"), stdout = TRUE)
)
stopifnot(tools::Rcmd(c("SHLIB", "from_r.c"), stdout = FALSE) == 0)
dyn.load(paste0("from_r", .Platform$dynlib.ext))

# Each column of `weights` is one replicate. Returns the class of every row under each.
refit_lda <- function(x, y, weights) {
  .Call("refit_lda", t(as.matrix(x)) * 1, as.integer(y), nlevels(y), weights * 1)
}

x <- iris[1:4]
y <- iris$Species
n <- nrow(x)

predicted <- refit_lda(x, y, 1 - diag(n))
cat("leave-one-out misses rows", which(diag(predicted) != as.integer(y)), "\n")

set.seed(1)
counts <- rmultinom(10000, n, rep(1, n))
missed <- refit_lda(x, y, counts) != as.integer(y)
cat("out-of-bag error", mean(rowSums(missed & counts == 0) / rowSums(counts == 0)), "\n")
