# Predicts rows.csv with a 95% band: each group by drc's log-logistic curve, or all by mgcv's factor smooth.
suppressMessages({library(drc); library(mgcv)})
rows <- read.csv("rows.csv")
rows$group <- factor(rows$group)

by_drc <- function(own) {
  fit <- function() suppressWarnings(predict(drm(y ~ x, data = own, fct = LL.4()), own["x"], interval = "confidence"))
  found <- tryCatch(fit(), error = function(error) NA)
  # Where it fails, the group's mean stands in.
  if (anyNA(found)) found <- predict(lm(y ~ 1, own), interval = "confidence")
  setNames(as.data.frame(found, row.names = rownames(own)), c("mean", "lower", "upper"))
}
by_mgcv <- function() {
  found <- predict(gam(y ~ s(x, k = 15) + s(x, group, bs = "fs", k = 5), data = rows, method = "REML"), se.fit = TRUE)
  with(found, data.frame(mean = fit, lower = fit - 1.96 * se.fit, upper = fit + 1.96 * se.fit))
}
sink(file(nullfile(), "w"), type = "message")
seconds <- system.time(
  found <- if (rows$peer[1] == "mgcv") by_mgcv() else unsplit(lapply(split(rows, rows$group), by_drc), rows$group)
)
write.csv(data.frame(found, seconds = sum(seconds[1:2])), "result.csv", row.names = FALSE)
