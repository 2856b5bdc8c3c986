# Times tmvtnorm's Gibbs sampler on the orthant, or computes its marginal density.
suppressMessages(library(tmvtnorm))
cov <- unname(as.matrix(read.csv("cov.csv")))
task <- read.csv("task.csv")
size <- nrow(cov)
set.seed(1)
if (is.null(task$point)) {
  # Given the precision, it skips a costly set-up.
  precision <- solve(cov)
  precision <- (precision + t(precision)) / 2
  seconds <- system.time(
    draws <- rtmvnorm(task$count, rep(0, size), H = precision, lower = rep(0, size), algorithm = "gibbs",
                      burn.in.samples = task$count %/% 10, start.value = rep(1, size))
  )
  result <- data.frame(seconds = sum(seconds[1:2]), draws[, unique(round(seq(1, size, length.out = 10)))])
} else {
  result <- data.frame(density = dtmvnorm.marginal(task$point, 1, rep(0, size), cov, rep(0, size)))
}
write.csv(result, "result.csv", row.names = FALSE)
