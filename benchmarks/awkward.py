"""Ordinary data that are hard to sample, in warm CPU seconds and in times a tidy fit.

simulated  ties, bounds, wrong shapes and wrong families
large      two curves on 1,000 rows, and one on 25,000
real       the single curves in a folder of CSV files, given by --data
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import constrained_gp as cgp

Cases = Iterator[tuple[str, Callable]]
# The file, x, y, the shapes, any column that parts the curves, and other options.
REAL = [
    ("menarche", "age", "menarche", "monotone s_shaped", None, {"family": "binomial", "trials": "total"}),
    ("ryegrass", "conc", "rootl", "monotone decreasing_s_shaped", None, {}),
    ("lidar", "range", "logratio", "monotone", None, {}),
    ("fossil", "age", "strontium_ratio", "unconstrained", None, {}),
    ("decontaminants", "conc", "count", "monotone", "group", {"family": "negative_binomial"}),
    ("nitrofen", "conc", "total", "monotone", None, {"family": "poisson"}),
    ("downs_bc", "age", "r", "monotone convex", None, {"family": "binomial", "trials": "m"}),
    ("engel", "income", "foodexp", "monotone increasing_concave", None, {}),
    ("cps71", "age", "logwage", "concave peak", None, {}),
    ("airquality", "temp", "ozone", "monotone", None, {}),
    ("airquality", "wind", "ozone", "decreasing_convex", None, {}),
    ("diabetes", "bmi", "target", "monotone", None, {}),
    ("misra1a", "x", "y", "monotone increasing_concave", None, {}),
    ("chwirut1", "x", "y", "monotone decreasing_convex", None, {}),
    ("rat43", "x", "y", "monotone s_shaped", None, {}),
    ("sp500_calls", "strike", "call_price", "monotone decreasing_convex", None, {}),
    ("spinach", "dose", "oxygen", "monotone", "herbicide", {}),
    ("sinapis", "dose", "dry_matter", "monotone", "herbicide", {}),
    ("selenium", "conc", "dead", "monotone", "form", {"family": "binomial", "trials": "total"}),
    ("deguelin", "dose", "dead", "monotone", None, {"family": "binomial", "trials": "total"}),
    ("lettuce", "conc", "weight", "peak", None, {}),
]


def curve(*args: object, **options: object) -> Callable:
    return functools.partial(cgp.fit, *args, **options)


def tidy(rng: np.random.Generator) -> Callable:
    x = rng.random(300)
    return curve(x, np.tanh(5 * x - 2) + x / 3 + 0.25 * rng.normal(size=300))


def simulated(rng: np.random.Generator, _: argparse.Namespace) -> Cases:
    days = np.arange(34.0)
    yield "a running total of seeds", curve(days, (rng.gamma(25, 0.56, (40, 1)) <= days).sum(0))
    dose = np.repeat([0, 1, 3, 10, 30, 100], 3)
    mean = 2000 / (1 + (dose / 6) ** 2) + 5
    yield "noise that falls with the mean", curve(dose, np.round(mean * rng.lognormal(0, 0.12, 18)))
    x = rng.uniform(2, 9, 60)
    for shape in ("increasing", "convex", "peak"):
        yield f"a wave, as {shape}", curve(x, np.sin(2 * x) + 0.2 * rng.normal(size=60), shape)
    x = rng.uniform(0, 15, 80)
    y = 5 * x / (3 + x) + 0.6 * rng.normal(size=80)
    yield "concave, with a bound", curve(x, y, "increasing_concave", bounds=(0, None), domain=(0, 20))
    x = rng.uniform(0, 10, 150)
    y = np.clip(130 * expit(x - 5) - 15 + 6 * rng.normal(size=150), 0, 100)
    yield "clipped at its bounds", curve(x, y, bounds=(0, 100))
    yield "overdispersed", curve(x, rng.poisson(rng.gamma(1.5, np.exp(1 + 0.3 * x))), family="poisson")
    y = expit(x - 5) + 0.1 * rng.normal(size=150)
    yield "x of -999 and 999", curve(np.r_[x, -999, 999], np.r_[y, 0, 1])
    x = rng.random(300)
    yield "S-shaped", curve(x, 2 * np.exp(-np.exp(3 - 8 * x)) + 0.25 * rng.normal(size=300), "s_shaped")
    x = rng.random(40)
    yield "S-shaped, 40 rows", curve(x, expit(12 * x - 7) + 0.08 * rng.normal(size=40), "s_shaped")
    x = rng.random(30)
    yield "a root after a flat, 30 rows", curve(x, np.maximum(x - 0.3, 0) ** 0.5 + 0.1 * rng.normal(size=30))


def large(rng: np.random.Generator, _: argparse.Namespace) -> Cases:
    year = rng.integers(2005, 2024, 1000)
    mileage = (2024 - year) * rng.gamma(6, 2000, 1000)
    price = 4000 + 9000 * np.exp(-mileage / 9e4) + 14000 * np.exp((year - 2023) / 7) + 2500 * (year >= 2016)
    cars = pd.DataFrame({"year": year, "mileage": mileage, "price": price * rng.lognormal(0, 0.08, 1000)})
    formula = "price ~ decreasing(mileage) + increasing(year)"
    yield "1,000 used cars", functools.partial(cgp.fit_formula, formula, cars)
    x = rng.uniform(1, 1e5, 25000)
    yield "25,000 rows", curve(x, np.sqrt(x) * (1 + 0.25 * np.sin(x / 3500)) + 10 * rng.normal(size=25000))


def real(_: np.random.Generator, options: argparse.Namespace) -> Cases:
    for name, x, y, shapes, by, given in REAL if options.data else ():
        frame = pd.read_csv(options.data / f"{name}.csv").dropna(subset=[x, y])
        for level, own in frame.groupby(by) if by else [("", frame)]:
            settings = given | ({"trials": own[given["trials"]]} if "trials" in given else {})
            for shape in shapes.split():
                yield f"{name} {level}, {shape}", curve(own[x], own[y], shape, **settings)


def timed(fit: Callable) -> dict[str, float]:
    """Time the second of two runs. Its seed is another, since a library of draws is kept between fits."""
    first = common.checked(functools.partial(fit, progress_bar=False, seed=1))[1]
    (_, run), seconds = common.cpu_seconds(lambda: common.checked(functools.partial(fit, progress_bar=False)))
    return {
        "first": first["seconds"],
        "cpu_s": seconds,
        "converged": run["converged"],
        "warned": run["warned"],
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, large, real)}
    parser = common.arguments(__doc__, list(parts))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    common.describe_machine()
    unit = np.mean([timed(tidy(np.random.default_rng([settings.seed, at])))["cpu_s"] for at in range(4)])
    print(f"A tidy fit takes {unit:.2f} CPU seconds.")
    for part in settings.only:
        cases = parts[part](np.random.default_rng(settings.seed), settings)
        table = pd.DataFrame({name: timed(fit) for name, fit in cases}).T.astype(float)
        common.show(part, table.assign(ratio=table.get("cpu_s", np.nan) / unit))
