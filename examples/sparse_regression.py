"""Four signals among 500 columns, under simulated errors with two modes."""

from pathlib import Path

import numpy as np

import constrained_gp as cgp

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 500))
y = X[:, [10, 120, 300, 450]] @ [1.5, -1, 0.5, 0.25] + rng.choice([-2, 2], 150) + rng.normal(0, 0.4, 150)
fit = cgp.fit_sparse(X, y)
print(fit.coefficients().query("inclusion > 0.5"), fit.models(3), fit.normal_approximation(), sep="\n")

Path("output").mkdir(exist_ok=True)
fit.plot().savefig("output/sparse_regression.png", dpi=80)
