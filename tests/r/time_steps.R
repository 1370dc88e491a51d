# Writes time_steps.csv for tests/design/test_time_steps.py: Chicago summed to weeks and months.
suppressMessages(library(splines))
daily <- read.csv("../../data_loaders/data/chicago.csv.gz")
daily$date <- as.Date(daily$date)
shift <- function(x, lag) c(rep(NA, lag), head(x, length(x) - lag))

fit_periods <- function(name, start, has_offset) {
  d <- data.frame(
    date = sort(unique(start)), days = c(table(start)), death = c(tapply(daily$death, start, sum)),
    o3 = c(tapply(daily$o3, start, mean)), temp = c(tapply(daily$temp, start, mean))
  )
  d <- transform(
    d, o3_1 = shift(o3, 1), o3_2 = shift(o3, 2), temp_mean = (temp + shift(temp, 1)) / 2,
    time = as.numeric(date - min(date)), angle = 2 * pi * (as.POSIXlt(date)$yday + 1) / 365.25
  )
  d <- na.omit(if (has_offset) d else d[d$days == 7, ])
  fit <- glm(
    death ~ o3 + o3_1 + o3_2 + ns(temp_mean, df = 3) + ns(time, df = 5) + sin(angle) + cos(angle),
    offset = log(days), family = quasipoisson, data = d
  )
  estimates <- coef(summary(fit))[2:4, ]
  data.frame(rows = name, row_count = nrow(d), lag = 0:2, slope = estimates[, 1], se = estimates[, 2])
}

calendar <- as.POSIXlt(daily$date)
months <- fit_periods("months", daily$date - calendar$mday + 1, TRUE)
year_weeks <- fit_periods("year weeks", daily$date - calendar$yday %% 7, TRUE)
daily <- daily[1:5110, ]
weeks <- fit_periods("weeks", daily$date - (seq_len(5110) - 1) %% 7, FALSE)
write.csv(rbind(weeks, year_weeks, months), "time_steps.csv", row.names = FALSE)
