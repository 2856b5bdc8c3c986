"""Wall time of each kind of fit with its defaults: a first call, which compiles, and one on new data."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import common
import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import constrained_gp as cgp

TRUTHS = {
    "increasing": lambda x: np.tanh(5 * x - 2) + x / 3,
    "convex": lambda x: 2 * np.exp(-6 * x) + x**2,
    "increasing_concave": lambda x: 3 * x / (0.4 + x),
    "peak": lambda x: 2 / (1 + 30 * (x - 0.6) ** 2),
    "s_shaped": lambda x: 2 * np.exp(-np.exp(3 - 8 * x)),
    "unconstrained": lambda x: np.cos(8 * x**1.5),
}
RESPONSES = {
    "gaussian": lambda rng, mean: rng.normal(mean, 0.25),
    "student_t": lambda rng, mean: mean + 0.25 * rng.standard_t(3, len(mean)),
    "symmetric": lambda rng, mean: rng.laplace(mean, 0.25),
    "bernoulli": lambda rng, mean: rng.binomial(1, expit(2 * mean)),
    "poisson": lambda rng, mean: rng.poisson(3 * np.exp(mean)),
    "negative_binomial": lambda rng, mean: rng.poisson(rng.gamma(3, np.exp(mean))),
    "gamma": lambda rng, mean: rng.gamma(5, np.exp(mean)),
}


def curve(
    rng: np.random.Generator,
    rows: int = 300,
    shape: str = "increasing",
    family: str = "gaussian",
    **options: Any,
) -> Callable:
    x = rng.random(rows)
    return functools.partial(
        cgp.fit, x, RESPONSES[family](rng, TRUTHS[shape](x)), shape, family=family, **options
    )


def formula(rng: np.random.Generator, rows: int) -> Callable:
    a, b, z = rng.random((3, rows))
    y = rng.normal(TRUTHS["increasing"](a) + TRUTHS["convex"](b) + z, 0.25)
    frame = pd.DataFrame({"y": y, "a": a, "b": b, "z": z})
    return functools.partial(cgp.fit_formula, "y ~ increasing(a) + convex(b) + z", frame)


PARTS: dict[str, list[tuple[Callable, dict[str, Any]]]] = {
    "priors": [(curve, {"prior": name}) for name in ("truncated_normal", "global_shrinkage", "global_local")]
    + [(curve, {"prior": "global_local", "num_knots": 150})],
    "shapes": [(curve, {"shape": name}) for name in TRUTHS],
    "families": [(curve, {"family": name}) for name in list(RESPONSES)[1:]],
    "formulas": [(formula, {"rows": rows}) for rows in (300, 100_000)],
    "large": [
        (curve, {"family": name, "rows": rows})
        for name, rows in (("bernoulli", 10**5), ("bernoulli", 10**6), ("student_t", 10**5))
    ],
}


def timed(fit: Callable) -> tuple[float, bool]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cgp.ConvergenceWarning)
        start = time.perf_counter()
        fit(progress_bar=False)
    return time.perf_counter() - start, not any(each.category is cgp.ConvergenceWarning for each in caught)


if __name__ == "__main__":
    settings = common.arguments(__doc__, list(PARTS)).parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    common.describe_machine()
    for part in settings.only:
        table = {}
        for make, options in PARTS[part]:
            runs = [timed(make(np.random.default_rng(seed), **options)) for seed in (0, 1)]
            seconds, converged = zip(*runs, strict=True)
            table[", ".join(map(str, options.values()))] = (*seconds, all(converged))
        common.show(part, pd.DataFrame(table.values(), list(table), ["first", "warm", "converged"]), 1)
