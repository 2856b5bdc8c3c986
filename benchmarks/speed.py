"""Effective draws per CPU second, beside NUTS in the same run.

The figure is the smallest bulk effective sample size of the curve over a grid. Warm-up is counted
and compilation is left out, on both sides.

  spline        `fit` against NUTS on a plain spline of 20 knots, on smooth curves
  global_local  `fit` with the paper's prior, against NUTS on the model as one would first write it
  default       `fit`, against stock NUTS on the same program
  program       `EllipticalSlice` against NUTS on a user's program, in float32
  wall          wall time of `fit`, warm, as rows grow
  scam          wall time of `fit`, warm, beside scam on 300 rows
  first         a first fit with an empty cache, and in a later process, beside the spline's
  many          `fit_many` against a loop over `fit`
  calls         wall time of predictions, questions and storage
"""

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any

import common
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import peers
import walk
from numpyro.infer import MCMC, NUTS
from problems import CURVES, named_curve
from threadpoolctl import threadpool_limits

import constrained_gp as cgp
from constrained_gp import basis, covariance, models
from constrained_gp.inference import EllipticalSlice
from constrained_gp.inference.diagnostics import ess_and_r_hat
from constrained_gp.numerics.spline import evaluate, locate

PAPER = {"num_knots": 150, "nu": 0.75, "length_scale": 0.3453}


def rate(draws: np.ndarray, seconds: float) -> dict[str, float]:
    ess, r_hat = ess_and_r_hat(np.asarray(draws, float))
    return {"ess": ess.min(), "r_hat": r_hat.max(), "cpu_s": seconds, "ess/s": ess.min() / seconds}


def time_fit(x: np.ndarray, y: np.ndarray, grid: np.ndarray, **options: Any) -> dict[str, float]:
    brief = {"num_chains": 1, "num_samples": 1} if options else {"seed": 1}
    cgp.fit(x, y, progress_bar=False, **options | brief)
    fit, seconds = common.cpu_seconds(lambda: cgp.fit(x, y, progress_bar=False, **options))
    return rate(fit.draws(grid), seconds)


def chain_timer(kernel: Any, chains: int) -> Callable[..., tuple[dict[str, np.ndarray], float]]:
    """Return a function of the data that times NumPyro's MCMC. It compiles once for each shape of data."""

    @jax.jit
    def chain(key: jax.Array, *data: np.ndarray) -> dict[str, jax.Array]:
        mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()

    def run(*data: np.ndarray) -> tuple[dict[str, np.ndarray], float]:
        compiled = chain.lower(jax.random.key(0), *data).compile()
        with threadpool_limits(1):
            runs, seconds = common.cpu_seconds(
                lambda: [compiled(jax.random.key(k), *data) for k in range(chains)]
            )
        return jax.tree.map(lambda *draws: np.stack(draws), *runs), seconds

    return run


def plain_global_local(precision_root: np.ndarray, design: jax.Array, y: jax.Array) -> None:
    size = design.shape[1]
    theta = numpyro.sample("theta", dist.ImproperUniform(dist.constraints.positive, (), (size,)))
    numpyro.factor("matern", -((precision_root @ theta) ** 2).sum() / 2)
    scales = numpyro.sample("tau", dist.HalfCauchy(1)) * numpyro.sample(
        "lam", dist.HalfCauchy(1).expand([size])
    )
    mean = numpyro.sample("intercept", dist.Normal(0, 10)) + design @ numpyro.deterministic(
        "coef", scales * theta
    )
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal(1))), obs=y)


def report(title: str, rows: dict[str, dict[str, dict[str, float]]]) -> None:
    table = pd.concat(
        {side: pd.DataFrame({k: v[side] for k, v in rows.items()}).T for side in ("ours", "nuts")}, axis=1
    )
    table["ratio", ""] = table["ours", "ess/s"] / table["nuts", "ess/s"]
    common.show(title, table, 3)
    ours, nuts = (common.geometric_mean(table[side, "ess/s"]) for side in ("ours", "nuts"))
    print(f"geometric means: {ours:.0f} against {nuts:.1f} a second, ratio {ours / nuts:.1f}", flush=True)


def global_local(options: argparse.Namespace) -> None:
    rows, size = {}, PAPER["num_knots"]
    with jax.enable_x64(True):
        root = np.linalg.inv(np.linalg.cholesky(covariance.matern_matrix(**PAPER)))
        nuts = chain_timer(NUTS(functools.partial(plain_global_local, root)), options.chains)
        for name in ("paper_f1", "paper_f2", "sigmoid", "step"):
            x, y, grid, _ = named_curve(name, 0)
            design, on_grid = (
                np.asarray(basis.integrated_hat((at - x.min()) / np.ptp(x), size)) for at in (x, grid)
            )
            draws, seconds = nuts(design, (y - y.mean()) / y.std())
            plain = rate(draws["intercept"][..., None] + draws["coef"] @ on_grid.T, seconds)
            rows[name] = {"ours": time_fit(x, y, grid, prior="global_local", **PAPER), "nuts": plain}
    report("Global-local prior, 150 knots", rows)


def default(options: argparse.Namespace) -> None:
    rows = {}
    for name in CURVES:
        x, y, grid, _ = named_curve(name, 0)
        nuts = time_fit(x, y, grid, sampler="nuts", num_samples=1000, num_chains=options.chains)
        rows[name] = {"ours": time_fit(x, y, grid), "nuts": nuts}
    report("Default fit", rows)


def my_model(dose: jax.Array, plate: jax.Array, y: jax.Array) -> None:
    f = models.curve("f", dose, shape="decreasing", domain=(0, 30))
    shift = numpyro.sample("shift", dist.Normal(0, 1).expand([4]))
    numpyro.sample("y", dist.StudentT(4, f + shift[plate], 0.3), obs=y)


def program(options: argparse.Namespace) -> None:
    rows: dict[str, dict] = {}
    timers = {
        "ours": chain_timer(EllipticalSlice(my_model), options.chains),
        "nuts": chain_timer(NUTS(my_model), options.chains),
    }
    for count in (60, 400):
        rng = np.random.default_rng(count)
        dose, plate = rng.uniform(0, 30, count), np.arange(count) % 4
        y = 3 / (1 + (dose / 10) ** 3) + rng.normal(0, 0.5, 4)[plate] + 0.3 * rng.standard_t(4, count)
        for side, timer in timers.items():
            draws, seconds = timer(dose, plate, y)
            points = draws["f_control_points"]
            design = locate(np.linspace(0, 1, 50), np.linspace(0, 1, points.shape[-1] - 1))
            # The plates' mean is added, so that the free intercept does not hide how the form mixes.
            curve = evaluate(points, design)
            both = np.concatenate([curve, curve + draws["shift"].mean(-1, keepdims=True)], -1)
            rows.setdefault(f"{count} rows", {})[side] = rate(both, seconds)
    report("A user's program with plate effects and Student-t noise", rows)


WALL_CURVES = {
    "root": lambda x: np.sqrt(np.maximum(x - 0.3, 0)) + x**4,
    "sigmoid": lambda x: np.tanh(9 * x - 4),
    "kink": lambda x: np.minimum(x, 0.7) + x / 4,
    "logarithm": lambda x: np.log1p(20 * x) / 2,
}


def wall(options: argparse.Namespace) -> None:
    rows = {}
    for count, (name, truth) in itertools.product((30, 10**3, 10**4, 10**6), WALL_CURVES.items()):
        rng = np.random.default_rng(count)
        x = rng.random(count)
        y = truth(x) + 0.2 * rng.normal(size=count)
        cgp.fit(x, y, progress_bar=False, seed=1)
        start = time.perf_counter()
        fit, seconds = common.cpu_seconds(functools.partial(cgp.fit, x, y, progress_bar=False))
        rows[count, name] = {"wall_s": time.perf_counter() - start} | rate(
            fit.draws(np.linspace(0.01, 0.99, 100)), seconds
        )
    table = pd.DataFrame(rows).T
    common.show("Wall time of a default fit, by rows", table, 3)
    common.show("Geometric means", table.groupby(level=0).agg(common.geometric_mean), 3)


def scam(options: argparse.Namespace) -> None:
    rows = {}
    for name in CURVES:
        x, y, *_ = named_curve(name, 0)
        if len(x) == 300:
            fit, data = functools.partial(cgp.fit, x, y, progress_bar=False), pd.DataFrame({"x": x, "y": y})
            fit(seed=1)
            (peer,) = peers.scam([peers.Task(data, data)])
            rows[name] = {"ours": timeit.timeit(fit, number=1), "scam": peer["seconds"][0]}
    table = pd.DataFrame(rows).T.eval("ratio = ours / scam")
    table.loc["geometric mean"] = table.apply(common.geometric_mean)
    common.show("Seconds for 300 rows", table, 3)


def first(options: argparse.Namespace) -> None:
    code = """
import time, numpy as np
start = time.perf_counter()
import {module}
imported, rng = time.perf_counter(), np.random.default_rng({rows})
x = rng.random({rows})
y = x**2 + 0.2 * rng.normal(size={rows})
{module}.fit(x, y, {option})
print(imported - start, time.perf_counter() - imported)
"""
    ours, rows = {"module": "constrained_gp", "option": "progress_bar=False"}, {}
    for count in (30, 300, 1000):
        with tempfile.TemporaryDirectory() as folder:
            sides = {"spline": {"module": "walk", "option": "x"}, "ours": ours, "ours, cached": ours}
            for name, side in sides.items():
                printed = subprocess.check_output(
                    [sys.executable, "-c", code.format(rows=count, **side)],
                    env=os.environ | {"XDG_CACHE_HOME": folder},
                    cwd=peers.ROOT / "benchmarks",
                )
                rows[count, name] = dict(zip(("import", "fit"), map(float, printed.split()), strict=True))
    common.show("Seconds in a new process", pd.DataFrame(rows).T)


SMOOTH = {
    "Gompertz": lambda x: np.exp(-np.exp(2 - 5 * x)),
    "hyperbola": lambda x: 1.3 * x / (0.3 + x),
    "exponential": lambda x: np.expm1(2.5 * x) / 11,
    "wavy line": lambda x: x + np.sin(7 * x) / 10,
}


def spline(options: argparse.Namespace) -> None:
    sides = {
        "ours": lambda x, y, grid, seed: cgp.fit(x, y, progress_bar=False, seed=seed).draws(grid),
        "spline": walk.fit,
    }
    # The library may hand a fit to the kernel, which is compiled here.
    rows, x = {}, np.linspace(0, 1, 100)
    for count in (32, 64):
        cgp.fit(
            x, np.sin(x**3 * 99) + 9 * x, num_knots=count, noise="varying", num_samples=1, progress_bar=False
        )
    for (number, name), count in itertools.product(enumerate(SMOOTH), (25, 100, 300, 1000)):
        rng = np.random.default_rng([19, number, count])
        grid = np.linspace(*np.quantile(x := rng.random(count), [0.01, 0.99]), 50)
        y = rng.normal(SMOOTH[name](x), rng.uniform(0.05, 0.25))
        for side, fit in sides.items():
            fit(x, y, grid, options.seeds)
            runs = [common.cpu_seconds(functools.partial(fit, x, y, grid, at)) for at in range(options.seeds)]
            variances, seconds = (
                np.array([run[0].reshape(-1, 50).var(0) for run in runs]),
                np.mean([run[1] for run in runs]),
            )
            # Autocorrelation could flatter a sampler, but how far its seeds differ cannot.
            means = np.array([run[0].mean((0, 1)) for run in runs])
            rows[count, name, side] = {
                "cpu_s": seconds,
                "ess/s": np.mean([rate(run[0], 1)["ess"] for run in runs]) / seconds,
                "by seeds": 1 / np.mean(means.var(0, ddof=1) / variances.mean(0)) / seconds,
                "rmse": np.sqrt(np.mean((means - SMOOTH[name](grid)) ** 2)),
            }
    table = pd.DataFrame(rows).T
    common.show("Smooth curves", table.unstack(), 3)
    ratios = table.xs("ours", level=2) / table.xs("spline", level=2)
    summary = ratios.groupby(level=0).agg(common.geometric_mean)
    summary.loc["all"] = ratios.apply(common.geometric_mean)
    common.show("Ours over the spline's", summary)


def sigmoids(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and the group, each as (group, 40)."""
    rng = np.random.default_rng(0)
    x, by = rng.random((count, 40)), np.repeat(np.arange(count)[:, None], 40, 1)
    truth = np.tanh(rng.uniform(2, 10, (count, 1)) * (x - rng.uniform(0.3, 0.7, (count, 1))))
    return x, truth + 0.3 * rng.normal(size=x.shape), by


def many(options: argparse.Namespace) -> None:
    count, brief = 128, {"progress_bar": False}
    x, y, by = sigmoids(count)
    cgp.fit(x[0], y[0], **brief)
    runs = {
        "fit_many": lambda: list(cgp.fit_many(x.ravel(), y.ravel(), by.ravel(), **brief).values()),
        "loop": lambda: [cgp.fit(*group, **brief) for group in zip(x, y, strict=True)],
    }
    rows = {}
    for name, run in runs.items():
        start = time.perf_counter()
        fits, seconds = common.cpu_seconds(run)
        wall = time.perf_counter() - start
        ess = sum(rate(fit.draws(fit.knots), 1)["ess"] for fit in fits)
        rows[name] = {"wall_s": wall, "cores busy": seconds / wall, "ess/s": ess / seconds}
    common.show(f"{count} groups of 40 rows", pd.DataFrame(rows).T)


def calls(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    x, points = rng.random(300), rng.random(10**6)
    fit, rows = cgp.fit(x, x**2 + 0.2 * rng.normal(size=300), progress_bar=False), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in {
            "predict, 200 points": lambda: fit.predict(points[:200]),
            "predict, a million": lambda: fit.predict(points),
            "predict, 200 outside": lambda: fit.predict(1 + points[:200]),
            "simultaneous band": lambda: fit.predict(points[:200], simultaneous=True),
            "effective_dose": fit.effective_dose,
            "onset": fit.onset,
            "check_shape": fit.check_shape,
            "summary": fit.summary,
            "save": lambda: fit.save(f"{folder}/fit.nc"),
            "load": lambda: cgp.load(f"{folder}/fit.nc"),
        }.items():
            rows[name] = timeit.repeat(call, number=1, repeat=2)
    common.show("Seconds", pd.DataFrame(rows, ["first", "again"]).T, 3)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (spline, wall, scam, first, many, calls, global_local, default, program)
    }
    parser = common.arguments(__doc__, list(parts))
    parser.add_argument("--chains", type=int, default=4, help="for NUTS and for the user's program")
    parser.add_argument("--seeds", type=int, default=4, help="for each fit beside the spline")
    settings = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # from the one-draw fits that only compile
    common.describe_machine()
    for name in settings.only:
        parts[name](settings)
