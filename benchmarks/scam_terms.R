# Fits scam to train.csv with the formula and family in task.csv, and predicts test.csv with a 95% band.
suppressMessages(library(scam))
train <- read.csv("train.csv")
task <- read.csv("task.csv")
family <- get(task$family)()
# The first fit loads code, so the second is timed.
for (attempt in 1:2) {
  seconds <- system.time(model <- scam(as.formula(task$formula), family = family, data = train))[["elapsed"]]
}
found <- predict(model, read.csv("test.csv"), se.fit = TRUE)
band <- lapply(c(mean = 0, lower = -1.96, upper = 1.96), function(z) family$linkinv(found$fit + z * found$se.fit))
write.csv(data.frame(band, seconds = seconds), "result.csv", row.names = FALSE)
