# Writes r_values.json beside this script: Rscript r_values.R
# The tables are formulas, which test_linear_against_r.py repeats.
suppressMessages({ library(glmnet); library(nnet); library(brglm2) })
i <- 1:120
x <- sapply(1:4, function(j) j * sin(i^2 * j / 7) + 2 * j + cos(i))
y <- as.vector(x %*% c(1, -0.5, 0.1, 0)) + 3 * sin(i^2 / 3)
two <- as.integer(y > 0.5)
three <- factor((y > -1) + (y > 2))
w <- 1 + i %% 3
net <- function(y, family, alpha) {
  fit <- glmnet(x, y, family, w, alpha = alpha, lambda = 0.05, thresh = 1e-26, maxit = 1e8)
  if (family == "multinomial") sapply(coef(fit), as.vector) else as.vector(coef(fit))
}
glmnet.control(epsnr = 1e-14, mxitnr = 1000)
tight <- glm.control(1e-14, 100)
logistic <- glm(two ~ x, binomial, weights = w, control = tight)
logistic <- update(logistic, start = coef(logistic))
repeated <- rep(i, w)
several <- multinom(three ~ x, weights = w, reltol = 1e-16, maxit = 1e4, trace = FALSE, Hess = TRUE)
firth <- function(y) glm(y ~ x, binomial, weights = w, method = brglmFit, epsilon = 1e-13, maxit = 1e4)
values <- list(
  glm = coef(summary(logistic)), glm_fitted = fitted(logistic)[1:5], deviance = deviance(logistic),
  lm = coef(summary(lm(y[repeated] ~ x[repeated, ]))),
  multinom = t(coef(several)), multinom_errors = t(summary(several)$standard.errors),
  firth = coef(summary(firth(two)))[, 1:2],
  firth_separated = coef(summary(firth(as.integer(x[, 1] > 2))))[, 1:2]
)
for (alpha in c(0, 0.5, 1)) {
  values[[paste("gaussian", alpha)]] <- net(y, "gaussian", alpha)
  values[[paste("binomial", alpha)]] <- net(two, "binomial", alpha)
  values[[paste("multinomial", alpha)]] <- net(three, "multinomial", alpha)
}
lines <- sapply(values, function(v) paste(sprintf("%.12g", v), collapse = ", "))
cat("{\n", paste0('"', names(values), '": [', lines, "]", collapse = ",\n"), "\n}\n",
    sep = "", file = "r_values.json")
