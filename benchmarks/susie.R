# Fits susieR to data.csv, whose first column is the response.
suppressMessages(library(susieR))
data <- as.matrix(read.csv("data.csv"))
fit <- suppressWarnings(suppressMessages(susie(data[, -1], data[, 1], L = 10)))
write.csv(data.frame(coefficient = coef(fit)[-1]), "result.csv", row.names = FALSE)
