# Fits scam to each fold of train.csv, and predicts that fold's rows of test.csv.
suppressMessages(library(scam))
train <- read.csv("train.csv")
test <- read.csv("test.csv")
for (fold in unique(test$fold)) {
  rows <- train[train$fold == fold, ]
  held <- test$fold == fold
  basis <- if (rows$shape[1] == "increasing") "mpi" else "mpd"
  model <- scam(y ~ s(x, bs = basis, k = min(10, length(unique(rows$x)))), data = rows)
  found <- predict(model, test[held, ], se.fit = TRUE)
  test$mean[held] <- found$fit
  test$spread[held] <- sqrt(found$se.fit^2 + model$sig2)
}
write.csv(test, "result.csv", row.names = FALSE)
