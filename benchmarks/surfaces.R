# Fits the peers' surfaces to each problem of train.csv, and predicts test.csv with a 95% band.
suppressMessages(library(scam))
train <- read.csv("train.csv")
test <- read.csv("test.csv")
fits <- list(
  scam = function(rows) scam(y ~ s(a, b, bs = "tedmi"), data = rows),
  te = function(rows) mgcv::gam(y ~ te(a, b, k = min(7, length(unique(rows$a)))), data = rows, method = "REML"),
  tp = function(rows) mgcv::gam(y ~ s(a, b, k = min(60, nrow(unique(rows[c("a", "b")])) - 1)), data = rows, method = "REML")
)
results <- list()
for (problem in unique(train$problem)) for (peer in names(fits)) {
  rows <- test[test$problem == problem, ]
  # A peer that fails on a problem gives no rows for it.
  found <- try(predict(fits[[peer]](train[train$problem == problem, ]), rows, se.fit = TRUE), silent = TRUE)
  if (inherits(found, "try-error")) next
  band <- lapply(c(mean = 0, lower = -1.96, upper = 1.96), function(z) as.vector(found$fit + z * found$se.fit))
  results[[length(results) + 1]] <- data.frame(problem, peer, band)
}
write.csv(do.call(rbind, results), "result.csv", row.names = FALSE)
