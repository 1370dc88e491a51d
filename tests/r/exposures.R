# Two pollutants together, and a two-day mean, on the Chicago data. Run from the repository's root.
library(splines)
data <- read.csv("data_loaders/data/chicago.csv.gz")[1:1461, ]
shift <- function(x, lag) c(rep(NA, lag), head(x, length(x) - lag))
data$day <- seq_len(nrow(data))
data$weekday <- weekdays(as.Date(data$date))
data$pm1 <- shift(data$pm10, 1)
data$o1 <- shift(data$o3, 1)
data$pm_mean <- (data$pm10 + data$pm1) / 2
data <- data[complete.cases(data[c("pm_mean", "o3", "o1", "temp")]), ]
data$stratum <- factor(paste(substr(data$date, 1, 7), data$weekday))

summarize <- function(name, fit, weights) {
  terms <- names(weights)
  se <- sqrt(drop(weights %*% vcov(fit)[terms, terms] %*% weights))
  data.frame(name = name, estimate = sum(weights * coef(fit)[terms]), se = se)
}
base <- death ~ ns(day, df = 28) + ns(temp, df = 3) + weekday
both <- glm(update(base, . ~ . + pm10 + pm1 + o3 + o1), quasipoisson, data)
average <- glm(update(base, . ~ . + pm_mean), quasipoisson, data)
crossover <- glm(death ~ stratum + ns(temp, df = 3) + pm_mean + o3, poisson, data)
write.csv(rbind(
  summarize("pm10", both, c(pm10 = 10, pm1 = 10)),
  summarize("o3", both, c(o3 = 10, o1 = 10)),
  summarize("joint", both, c(pm10 = 10, pm1 = 10, o3 = 5, o1 = 5)),
  summarize("mean", average, c(pm_mean = 10)),
  summarize("crossover", crossover, c(pm_mean = 10, o3 = 10))
), "tests/r/exposures.csv", row.names = FALSE)
