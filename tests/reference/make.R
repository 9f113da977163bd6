# Writes the JSON files in this folder: R's answers on scikit-learn's wine and iris tables.
# Run `Rscript make.R` here, with scikit-learn's `python` on the PATH. It takes about a minute,
# and needs MASS, class, ipred and jsonlite. Classes and rows are numbered from 0, as in Python.
suppressMessages({ library(MASS); library(ipred) })
RULES <- list(lda = lda, qda = qda)

bundled <- function(name) {
  code <- sprintf("from sklearn.datasets import load_%s as load; data = load(as_frame=True)
print(data.data.assign(label=data.target_names[data.target]).to_csv(index=False))", name)
  frame <- read.csv(text = system2("python", c("-c", shQuote(code)), stdout = TRUE))
  list(x = unname(as.matrix(frame[-ncol(frame)])), y = factor(frame$label))
}

save <- function(values, name) {
  made_by <- c(R.version.string, sapply(c("MASS", "class", "ipred"), function(package)
    paste(package, packageVersion(package))))
  jsonlite::write_json(c(list(made_by = unname(made_by)), values), paste0(name, ".json"),
                       digits = NA, auto_unbox = TRUE, na = "null")
}

shares <- function(y) as.vector(prop.table(table(y)))
# MASS breaks near ties at random.
best <- function(posterior) max.col(posterior, "first")
pooled <- function(x, y) crossprod(x - apply(x, 2, ave, y)) / (length(y) - nlevels(y))

# The tests ask for eight decimals, so ten are kept.
verdicts <- function(posterior, y)
  list(posterior = round(unname(posterior), 10), predicted = best(posterior) - 1,
       n_errors = sum(best(posterior) != as.integer(y)))

# ---- Discriminant rules ----

by_mass <- function(rule, x, y, ...) {
  fit <- RULES[[rule]](x, y, ...)
  c(verdicts(predict(fit, x)$posterior, y),
    if (rule == "lda") list(scaling = unname(fit$scaling), svd = fit$svd) else list(log_det = fit$ldet))
}

by_refits <- function(rule, x, y, prior) {
  one <- function(i) predict(RULES[[rule]](x[-i, ], y[-i], prior = prior(i)), x[i, ])$posterior
  verdicts(do.call(rbind, lapply(seq_along(y), one)), y)
}

# MASS departs from the textbook's predictive and debiased rules, so these two are written out.
# Each takes squared distances, the columns p, the class's rows n and the covariance's freedom v.
student <- function(distance, p, n, v) {
  stretch <- v * (1 + 1 / n)
  lgamma((v + 1) / 2) - lgamma((v - p + 1) / 2) - p * log(stretch) / 2 -
    (v + 1) * log(1 + distance / stretch) / 2
}
unbiased <- function(distance, p, n, v)
  (p / n - distance * (v - p - 1) / v + sum(digamma((v - 0:(p - 1)) / 2) - log(v / 2))) / 2

by_formula <- function(rule, x, y, log_density) {
  scores <- sapply(split.data.frame(x, y), function(rows) {
    covariance <- if (rule == "lda") pooled(x, y) else cov(rows)
    freedom <- if (rule == "lda") length(y) - nlevels(y) else nrow(rows) - 1
    distance <- mahalanobis(x, colMeans(rows), covariance)
    log(nrow(rows)) - log(det(covariance)) / 2 + log_density(distance, ncol(x), nrow(rows), freedom)
  })
  verdicts(prop.table(exp(scores), 1), y)
}

variants <- function(rule, x, y) {
  default <- by_mass(rule, x, y)
  if (rule == "lda") default$scores <- round(unname(predict(lda(x, y), x)$x), 10)
  list(default = default, apparent_n_errors = default$n_errors,
       other_prior = by_mass(rule, x, y, prior = prop.table(seq_len(nlevels(y)))),
       mle = by_mass(rule, x, y, method = "mle"),
       predictive_formula = by_formula(rule, x, y, student),
       debiased_formula = by_formula(rule, x, y, unbiased),
       loo_cv = verdicts(RULES[[rule]](x, y, CV = TRUE)$posterior, y),
       loo_refit = by_refits(rule, x, y, function(i) shares(y)),
       loo_refit_free_prior = by_refits(rule, x, y, function(i) shares(y[-i])))
}

# ---- Tests of means and covariances ----

by_manova <- function(test, x, y)
  setNames(as.list(summary(manova(x ~ y), test = test)$stats[1, -1]),
           c("statistic", "F", "df1", "df2", "p_value"))

hotelling <- function(pair, x, y) {
  rows <- as.integer(y) %in% pair
  found <- by_manova("Hotelling-Lawley", x[rows, ], factor(y[rows]))
  c(list(pair = pair - 1, T2 = found$statistic * (sum(rows) - 2)), found[-1])
}

# Base R has no Box's M, so this is written out too.
box_m <- function(x, y) {
  v <- as.vector(table(y)) - 1; p <- ncol(x); others <- nlevels(y) - 1
  own <- sapply(split.data.frame(x, y), function(rows) log(det(cov(rows))))
  correction <- (sum(1 / v) - 1 / sum(v)) * (2 * p^2 + 3 * p - 1) / (6 * (p + 1) * others)
  chi2 <- (1 - correction) * sum(v * (log(det(pooled(x, y))) - own))
  df <- others * p * (p + 1) / 2
  list(chi2 = chi2, df = df, p_value = pchisq(chi2, df, lower.tail = FALSE))
}

# ---- Nearest neighbours ----

# class::knn.cv draws lots in a tie, and counts distances within 1e-4 as equal. Such rows get NA.
neighbours <- function(k, standardized, x, y) {
  if (standardized) x <- scale(x)
  squares <- as.matrix(dist(x))^2 + diag(Inf, nrow(x))
  clear <- apply(squares, 1, function(to) {
    votes <- sort(table(y[order(to)[1:k]]), decreasing = TRUE)
    votes[1] > votes[2] && sort(to)[k + 1] > 1.0002 * sort(to)[k]
  })
  predicted <- class::knn.cv(x, y, k)
  list(k = k, standardized = standardized, n_errors_untied = sum((predicted != y)[clear]),
       predicted = unname(ifelse(clear, as.integer(predicted) - 1, NA)))
}

# ---- The bootstrap ----

by_ipred <- function(rule, x, y, estimator, ...) {
  fit <- function(formula, data) RULES[[rule]](as.matrix(data[-1]), data$y)
  classify <- function(object, newdata) factor(levels(y)[best(predict(object, x)$posterior)], levels(y))
  errorest(y ~ ., data.frame(y, x), model = fit, predict = classify, estimator = estimator,
           est.para = control.errorest(predictions = TRUE, ...))
}

# The out-of-bag and .632+ errors are ipred's. The rest follow from MASS's predictions.
on_samples <- function(rule, x, y, samples) {
  classes <- function(rows) best(predict(RULES[[rule]](x[rows, ], y[rows]), x)$posterior)
  predicted <- sapply(samples, classes)
  missed <- predicted != as.integer(y)
  missed[sapply(samples, tabulate, length(y)) > 0] <- NA
  error <- function(estimator)
    by_ipred(rule, x, y, estimator, nboot = length(samples), list.tindx = samples)$error
  apparent <- mean(classes(seq_along(y)) != as.integer(y))
  err1 <- error("boot")
  list(apparent = apparent, err1 = err1, err632 = 0.368 * apparent + 0.632 * err1,
       err632plus = error("632plus"), err1_per_row = rowMeans(missed, na.rm = TRUE),
       oob_mean_of_replicates = mean(colMeans(missed, na.rm = TRUE)), predicted = t(predicted) - 1)
}

# ipred's own "boot" takes quadratic time, so its value is read from the "632plus" run's predictions.
long_run <- function(rule, x, y) {
  run <- by_ipred(rule, x, y, "632plus", nboot = 10000)
  missed <- sapply(run$predictions, `!=`, y)
  list(boot = list(mean = mean(rowMeans(missed, na.rm = TRUE))), `632plus` = list(mean = run$error))
}

# ---- The files ----

set.seed(1)
tables <- sapply(c("wine", "iris"), bundled, simplify = FALSE)
each_rule <- function(f, ...) sapply(names(RULES), f, ..., simplify = FALSE)
MANOVA <- c(wilks = "Wilks", pillai = "Pillai", hotelling_lawley = "Hotelling-Lawley", roy = "Roy")

for (name in names(tables)) with(tables[[name]], save(name = name, c(
  list(train = paste0(name, ".csv"), test = paste0(name, ".csv"), classes = levels(y),
       class_counts = as.vector(table(y)), means = unname(lda(x, y)$means),
       pooled_covariance = pooled(x, y), manova = lapply(MANOVA, by_manova, x, y),
       hotelling = lapply(combn(nlevels(y), 2, simplify = FALSE), hotelling, x, y),
       box_m = box_m(x, y),
       knn = list(evaluation = "leave_one_out", cases = Map(
         function(k, standardized) neighbours(k, standardized, x, y), c(1, 5, 1, 5), 1:4 > 2))),
  each_rule(variants, x, y))))

with(tables$wine, {
  samples <- replicate(40, sort(sample(length(y), replace = TRUE)), simplify = FALSE)
  counts <- t(sapply(samples, tabulate, length(y)))
  save(c(list(counts = counts), each_rule(on_samples, x, y, samples)), "bootstrap_exact_wine")
})
save(list(data = lapply(tables, function(t) each_rule(long_run, t$x, t$y))), "bootstrap_ipred")
