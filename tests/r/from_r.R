# Makes from_r.csv for tests/test_from_r.py: the calls in docs/from-r.md, on Chicago.
# Run it in this folder: Rscript from_r.R ATTRDL CMAVERSE
# ATTRDL is attrdl.R of gasparrini/2015_gasparrini_Lancet_Rcodedata on GitHub, and CMAVERSE is the
# R folder of BS1125/CMAverse. That is sourced, since cmest needs few of the package's imports.
suppressMessages({library(dlnm); library(splines); library(gnm); library(mixmeta)
                  library(mediation); library(msm); library(Matrix)})
arg <- commandArgs(TRUE)
for (file in c(arg[1], dir(arg[2], "[.]R$", full.names = TRUE))) source(file)
set.seed(1)
d <- chicagoNMMAPS
out <- NULL
keep <- function(case, label, mean, sd, lower = mean - 1.959964 * sd, upper = mean + 1.959964 * sd)
  out <<- rbind(out, data.frame(case, label, mean = c(mean), sd = c(sd), lower = c(lower), upper = c(upper)))
ratio <- function(case, label, log, se)
  keep(case, label, exp(log), exp(log) * se, exp(log - 1.959964 * se), exp(log + 1.959964 * se))
draws <- function(case, label, x, centre = mean)
  keep(case, label, centre(x), sd(x), quantile(x, 0.025), quantile(x, 0.975))
regress <- function(cb) glm(death ~ cb + ns(time, 98) + dow, quasipoisson, d)

cb <- crossbasis(d$o3, lag = 3, argvar = list(fun = "lin"), arglag = list(fun = "integer"))
p <- crosspred(cb, regress(cb), at = 10, cen = 0)
ratio("integer", c(0:3, "cumulative"), c(p$matfit, p$allfit), c(p$matse, p$allse))

k <- quantile(d$temp, c(0.1, 0.75, 0.9))
shapes <- list(ns = list(fun = "ns", knots = c(-5, 10, 22)), bs = list(fun = "bs", degree = 2, knots = k))
for (name in names(shapes)) {
  cb <- crossbasis(d$temp, lag = 30, argvar = shapes[[name]], arglag = list(knots = logknots(30, 3)))
  fit <- regress(cb)
  p <- crosspred(cb, fit, cen = 21, at = c(-20, -10, 0, 10, 25, 30))
  ratio(paste(name, "overall"), p$predvar, p$allfit, p$allse)
  ratio(paste(name, "lags"), 0:30, p$matfit["30", ], p$matse["30", ])

  # dlnm has no interval for the minimum, so it is sought in draws of the reduced curve.
  grid <- seq(quantile(d$temp, 0.01), quantile(d$temp, 0.99), by = 0.05)
  curve <- crossreduce(cb, fit, cen = 21, at = grid)
  least <- grid[apply(curve$basis %*% t(MASS::mvrnorm(10000, coef(curve), vcov(curve))), 2, which.min)]
  draws(paste(name, "least"), "draws", least)
  for (dir in c("back", "forw"))
    draws(paste(name, dir), "fraction", attrdl(d$temp, cb, d$death, fit, cen = 21, dir = dir, sim = TRUE))
}

# Counting only the respiratory deaths beyond 13 a day leaves most strata empty.
d$rare <- pmax(d$resp - 13, 0)
d$stratum <- factor(paste(d$year, d$month, d$dow))
fits <- list(
  subset = gnm(rare ~ temp, eliminate = stratum, family = quasipoisson, data = d, subset = ave(rare, stratum) > 0),
  whole = gnm(rare ~ temp, eliminate = stratum, family = quasipoisson, data = d))
for (name in names(fits)) ratio(paste("gnm", name), 10, 10 * coef(fits[[name]]), 10 * sqrt(vcov(fits[[name]])))

# Each summer stands for a city, and its mean temperature for latitude.
summer <- d[d$month %in% 5:9, ]
first <- t(sapply(split(summer, summer$year), function(s) {
  fit <- glm(death ~ temp + dow, quasipoisson, s)
  c(logrr = 10 * coef(fit)[["temp"]], v = 100 * vcov(fit)["temp", "temp"], warmth = mean(s$temp))
}))
first <- transform(data.frame(first), warmth = warmth - mean(warmth))
meta <- mixmeta(logrr ~ warmth, S = v, data = first)
ratio("mixmeta", c("pooled", "warmth"), coef(meta), sqrt(diag(vcov(meta))))
keep("tau", "REML", sqrt(meta$Psi), NA)
shrunken <- blup(meta, se = TRUE)
ratio("blup", rownames(first), shrunken[, 1], shrunken[, 2])
# blup adds the whole variance of the fitted line, though a city takes only a share of that line.
share <- first$v / (first$v + c(meta$Psi))
ratio("blup exact", rownames(first), shrunken[, 1],
      sqrt(shrunken[, 2]^2 - (1 - share^2) * predict(meta, se = TRUE)[, 2]^2))

summer <- summer[c("death", "temp", "o3", "dptp")]
named <- c("Rcde", "Rpnde", "Rtnde", "Rpnie", "Rtnie", "Rte", "ERcde", "ERintref", "ERintmed", "ERpnie", "pm")
e <- cmest(summer, model = "rb", outcome = "death", exposure = "temp", mediator = "o3", basec = "dptp",
           EMint = TRUE, yreg = "quasipoisson", mreg = list("linear"), astar = 20, a = 28,
           mval = list(20), estimation = "paramfunc", inference = "delta")
with(e, keep("cmest", named, effect.pe[named], effect.se[named], effect.ci.low[named], effect.ci.high[named]))

mediator <- lm(o3 ~ temp + dptp, summer)
outcome <- glm(death ~ temp * o3 + dptp, quasipoisson, summer)
m <- mediate(mediator, outcome, treat = "temp", mediator = "o3", control.value = 20, treat.value = 28, sims = 2000)
# Differences in counts become differences of ratios when divided by the mean count at the control.
control <- transform(summer, temp = 20)
control$o3 <- predict(mediator, control)
baseline <- mean(predict(outcome, control, type = "response"))
parts <- c(z0 = "ADE control", z1 = "ADE treated", d0 = "ACME control", d1 = "ACME treated")
for (part in names(parts)) draws("mediate", parts[[part]], m[[paste0(part, ".sims")]] / baseline)
draws("proportion", "control", m$n0.sims, median)
draws("proportion", "treated", m$n1.sims, median)

out[3:6] <- signif(out[3:6], 6)
write.csv(out, "from_r.csv", row.names = FALSE, quote = FALSE)
cat("empty strata", mean(tapply(d$rare, d$stratum, sum) == 0), "\n")
