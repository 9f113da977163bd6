# Rscript refit.R TOOL FOLDER: refits on the resamples in FOLDER, and prints the out-of-bag error
# and the seconds taken.
arguments <- commandArgs(TRUE)
tool <- arguments[1]
table <- as.matrix(read.table(file.path(arguments[2], "table.txt")))
counts <- as.matrix(read.table(file.path(arguments[2], "counts.txt")))
x <- table[, -1, drop = FALSE]
y <- factor(table[, 1])
package <- if (startsWith(tool, "ipred")) "ipred" else if (tool == "nnet") "nnet" else "MASS"
regresses <- tool %in% c("glm", "glmnet", "ridge")
if (regresses) package <- if (tool == "glm") "stats" else "glmnet"
if (!requireNamespace(package, quietly = TRUE)) quit(status = 3)

refit <- function(rows) {
  if (tool == "nnet") {
    scaled <- scale(x, colMeans(x[rows, ]), apply(x[rows, ], 2, sd))
    fit <- nnet::nnet(scaled[rows, ], nnet::class.ind(y)[rows, ], size = 10, softmax = TRUE,
                      decay = 0.3, maxit = 1000, trace = FALSE)
    return(max.col(predict(fit, scaled)))
  }
  fit <- getExportedValue("MASS", tool)(x[rows, , drop = FALSE], y[rows], method = "mle")
  as.integer(predict(fit, x)$class)
}

run <- function(counts) {
  if (package == "ipred") {
    model <- getExportedValue("MASS", sub("ipred_", "", tool))
    return(ipred::errorest(y ~ ., data.frame(x, y), model = model, estimator = "boot",
                           predict = function(fit, newdata) predict(fit, newdata)$class,
                           est.para = ipred::control.errorest(nboot = nrow(counts)))$error)
  }
  predicted <- apply(counts, 1, function(drawn) refit(rep(seq_along(drawn), drawn)))
  left_out <- t(counts == 0)
  mean(rowSums(left_out & predicted != as.integer(y)) / rowSums(left_out), na.rm = TRUE)
}

script <- sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE))
if (regresses) source(file.path(dirname(script), "linear.R"))

set.seed(0)
invisible(run(counts[1:10, ]))
started <- Sys.time()
error <- run(counts)
cat(sprintf("%.17g %.6f\n", error, as.numeric(Sys.time() - started, units = "secs")))
