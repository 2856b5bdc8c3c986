# The ED50 of each group in rows.csv, and its standard error, from a log-logistic curve of its own.
suppressMessages(library(drc))
rows <- read.csv("rows.csv")
fits <- lapply(split(rows, rows$group), function(own) {
  if (is.null(own$trials)) return(drm(y ~ x, data = own, fct = LL.4()))
  drm(y / trials ~ x, weights = trials, data = own, fct = LL.3u(), type = "binomial")
})
found <- t(sapply(fits, function(fit) ED(fit, 50, display = FALSE)[1:2]))
write.csv(data.frame(group = names(fits), ed50 = found[, 1], se = found[, 2]), "result.csv", row.names = FALSE)
