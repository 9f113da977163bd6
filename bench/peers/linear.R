# For refit.R: each tool fits some rows and predicts all, with a column for each penalty.
path <- exp(seq(log(0.3), log(0.001), length.out = 50))
targets <- table[, 1]
is_binary <- all(targets %in% 0:1)
with_ones <- cbind(1, x)

regress <- function(rows) {
  if (tool == "glm") {
    fit <- glm.fit(with_ones[rows, ], targets[rows], family = binomial())
    return(with_ones %*% fit$coefficients > 0)
  }
  fit <- glmnet::glmnet(x[rows, ], targets[rows], if (is_binary) "binomial" else "gaussian",
                        alpha = as.numeric(tool == "glmnet"),
                        lambda = if (tool == "ridge") 1 else path)
  eta <- with_ones %*% rbind(fit$a0, as.matrix(fit$beta))
  if (is_binary) eta > 0 else eta
}

run <- function(counts) {
  sums <- 0
  for (b in seq_len(nrow(counts))) {
    drawn <- counts[b, ]
    sums <- sums + (drawn == 0) * (regress(rep(seq_along(drawn), drawn)) - targets)^2
  }
  min(colMeans(sums / colSums(counts == 0), na.rm = TRUE))
}
