"""Draws curves from each prior, scaled to rise by 1 so that their forms can be compared."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from numpyro.infer import Predictive

from constrained_gp import basis, models

x = np.linspace(0, 1, 300)
priors = ["threshold", "truncated_normal", "global_shrinkage", "global_local"]
figure, axes = plt.subplots(1, 4, figsize=(12, 3.2), sharey=True, layout="constrained")
for ax, prior in zip(axes, priors, strict=True):
    sites = Predictive(getattr(models, prior), num_samples=20)(jax.random.key(0), x, intercept=0)
    curves = basis.integrated_hat(x, sites["coef"].shape[1]) @ sites["coef"].T
    ax.plot(x, curves / np.maximum(curves[-1], 1e-30), linewidth=1)
    ax.set(title=prior, xlabel="x")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/prior_draws.png", dpi=80)
print("Saved output/prior_draws.png")
