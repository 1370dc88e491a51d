# Writes families.csv, the figures in tests/families/test_against_r.py, and families_areas.csv,
# six synthetic areas whose mean counts range from 0.5 to 2,000.
suppressMessages({library(MASS); library(splines)})

summarise_fit <- function(case, fit, covariance = vcov(fit)) {
  lags <- c("x", "before")
  contrasts <- rbind(diag(2), 1) * 10
  data.frame(
    case = case,
    lag = c("0", "1", "cumulative"),
    log_ratio = drop(contrasts %*% coef(fit)[lags]),
    se = sqrt(diag(contrasts %*% covariance[lags, lags] %*% t(contrasts))),
    size = if (is.null(fit$theta)) NA else fit$theta,
    size_se = if (is.null(fit$theta)) NA else fit$SE.theta
  )
}

# The sandwich estimate, with Stata's small-sample factor.
compute_clustered_covariance <- function(fit, clusters) {
  scores <- rowsum(model.matrix(fit) * residuals(fit, "working") * fit$weights, clusters)
  correction <- nrow(scores) / (nrow(scores) - 1) * (nobs(fit) - 1) / fit$df.residual
  correction * vcov(fit) %*% crossprod(scores) %*% vcov(fit)
}

city <- read.csv("../../data_loaders/data/chicago.csv.gz")
city <- transform(city, x = o3, before = c(NA, head(o3, -1)), time = seq_along(o3))[-1, ]
city$weekday <- factor(format(as.Date(city$date), "%u"))
terms <- ~ x + before + ns(time, df = 28) + ns(temp, df = 4) + weekday

set.seed(1)
areas <- expand.grid(day = 0:149, area = LETTERS[1:6])
baseline <- c(0.5, 3, 15, 80, 400, 2000)[areas$area]
areas$date <- as.Date("2001-01-01") + areas$day
areas$x <- round(rnorm(nrow(areas), 30, 10), 1)
areas$before <- ave(areas$x, areas$area, FUN = function(x) c(30, head(x, -1)))
effect <- 0.01 * (areas$x - 30) + 0.005 * (areas$before - 30)
areas$visits <- rnbinom(nrow(areas), mu = baseline * exp(effect), size = 12)
areas$tests <- 1 + rpois(nrow(areas), baseline)
logit <- c(0, 1, -1, 2, -2, -4)[areas$area] + effect
areas$positive <- rbinom(nrow(areas), areas$tests, plogis(logit))
columns <- c("date", "area", "x", "visits", "tests", "positive")
write.csv(areas[columns], "families_areas.csv", row.names = FALSE, quote = FALSE)
areas <- areas[areas$day > 0, ]

binomial_fit <- glm(cbind(positive, tests - positive) ~ x + before + area, binomial, areas)
results <- rbind(
  summarise_fit("chicago negbinomial2", glm.nb(update(terms, death ~ .), city)),
  summarise_fit("chicago binomial", glm(update(terms, cbind(cvd, death - cvd) ~ .), binomial, city)),
  summarise_fit("areas negbinomial2", glm.nb(visits ~ x + before + area, areas)),
  summarise_fit("areas binomial", binomial_fit),
  summarise_fit("clustered", binomial_fit, compute_clustered_covariance(binomial_fit, areas$day))
)
results[3:6] <- signif(results[3:6], 7)
write.csv(results, "families.csv", row.names = FALSE, quote = FALSE)
