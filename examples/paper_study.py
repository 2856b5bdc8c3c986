"""Redraws Figures 1, 2, 7, 8 and 9 of "Mass-shifting phenomenon of truncated multivariate normal
priors", with exact posteriors, and sets the threshold prior beside the paper's four variants.

The paper works on the raw response, so this calls `models` and not `fit`. It takes a few minutes.
"""

import functools
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer import MCMC, Predictive

from constrained_gp import basis, models
from constrained_gp.inference import EllipticalSlice
from constrained_gp.inference.diagnostics import ess_and_r_hat

NOISE = 0.5
GRID = np.linspace(0, 1, 201)
FIXED = {"nu": 0.75, "length_scale": 0.3453}
VARIANTS = {
    "fixed hyperparameters": functools.partial(models.truncated_normal, **FIXED),
    "learnt hyperparameters": models.truncated_normal,
    "global shrinkage": models.global_shrinkage,
    "global-local shrinkage": models.global_local,
    "threshold": models.threshold,
}


def f1(x: np.ndarray) -> np.ndarray:
    return np.maximum(5 * x - 3, 0) ** 3


def f2(x: np.ndarray) -> np.ndarray:
    order = np.arange(1, 101)
    return np.sqrt(2) * np.cos(np.pi * np.outer(1 - x, order - 0.5)) @ (order**-1.7 * np.sin(order))


def rising(x: np.ndarray) -> np.ndarray:
    """The paper does not name its strictly increasing curve."""
    return 2 * x + x**2


def simulate(truth, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    x = rng.random(rows)
    return x, truth(x) + NOISE * rng.normal(size=rows)


def posterior(model, x: np.ndarray, y: np.ndarray, num_knots: int):
    """Return a function that gives draws of the curve as (chain, draw, point)."""
    mcmc = MCMC(EllipticalSlice(model), num_warmup=400, num_samples=1500, num_chains=2, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y, num_knots=num_knots)
    sites = mcmc.get_samples(group_by_chain=True)
    return lambda at: np.asarray(
        sites["intercept"][..., None] + sites["coef"] @ basis.integrated_hat(at, num_knots).T
    )


def panel(
    ax: plt.Axes, title: str, truth, draws: np.ndarray, x: np.ndarray, y: np.ndarray
) -> dict[str, float]:
    mean, (lower, upper) = draws.mean((0, 1)), np.quantile(draws, [0.025, 0.975], (0, 1))
    ax.scatter(x, y, s=5, color="0.7")
    ax.fill_between(GRID, lower, upper, alpha=0.35, linewidth=0, label="95% band")
    ax.plot(GRID, mean, label="posterior mean")
    ax.plot(GRID, truth(GRID), color="crimson", linewidth=1, label="truth")
    ax.set_title(title, fontsize=10)
    return {
        "rmse": np.sqrt(np.mean((mean - truth(GRID)) ** 2)),
        "coverage": np.mean((lower <= truth(GRID)) & (truth(GRID) <= upper)),
        "r_hat": ess_and_r_hat(draws)[1].max(),
    }


def motivation(figure: str, cases: list[tuple]) -> dict[tuple, dict]:
    scores = {}
    for ax, (truth, rows, num_knots) in zip(axes(len(cases)), cases, strict=True):
        x, y = simulate(truth, rows)
        curve = posterior(VARIANTS["fixed hyperparameters"], x, y, num_knots)
        title = f"{truth.__name__}, {rows} rows, {num_knots} knots"
        scores[figure, title] = panel(ax, title, truth, curve(GRID), x, y)
    save(figure)
    return scores


def comparison(figure: str, truth) -> dict[tuple, dict]:
    scores = {}
    x, y = simulate(truth, 500)
    for ax, (name, model) in zip(axes(len(VARIANTS)), VARIANTS.items(), strict=True):
        curve = posterior(model, x[:300], y[:300], 150)
        error = np.mean((curve(x[300:]).mean((0, 1)) - y[300:]) ** 2)
        title = f"{name}\nprediction error {error:.3f}"
        scores[figure, name] = panel(ax, title, truth, curve(GRID), x[300:], y[300:]) | {"mspe": error}
    save(figure)
    return scores


def prior_marginals(figure: str) -> None:
    sites = Predictive(models.global_local, num_samples=4000)(jax.random.key(0), GRID, num_knots=100)
    cases = [("theta", 0), ("coef", 0), ("theta", 2), ("coef", 2)]
    for ax, (name, knot) in zip(axes(len(cases)), cases, strict=True):
        ax.hist(
            sites[name][:, knot],
            np.linspace(0, 5, 51),
            weights=np.full(4000, 10 / 4000),
            label="prior density",
        )
        ax.set_title(f"{name}[{knot}]", fontsize=10)
    save(figure)


def axes(count: int) -> np.ndarray:
    return plt.subplots(1, count, figsize=(2 + 2.6 * count, 3.4), sharey=True, layout="constrained")[1]


def save(figure: str) -> None:
    plt.gcf().axes[0].legend(frameon=False)
    Path("output").mkdir(exist_ok=True)
    plt.savefig(f"output/paper_{figure}.png", dpi=80)


if __name__ == "__main__":
    numpyro.set_host_device_count(2)
    numpyro.enable_x64()
    table = motivation("figure_1", [(rising, 100, 50), (f1, 100, 50)])
    table |= motivation("figure_2", [(f1, 500, 50), (f1, 500, 250)])
    table |= comparison("figure_7", f1) | comparison("figure_8", f2)
    prior_marginals("figure_9")
    print(pd.DataFrame(table).T.round(3).to_string())
    print("Saved output/paper_figure_*.png")
