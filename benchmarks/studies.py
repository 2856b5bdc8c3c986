"""Shapes, families and questions, on simulated and real studies.

  convex, binomial, additive  interval score, coverage and warm wall time, beside scam
  places                      coverage of 95% intervals for the ED50 and for the start of a rise
  quantal                     benchmark doses of 210 animal studies, beside EPA's BMDS
  real                        default fits to real data: convergence, wall time and known answers

Ratios are geometric means over the problems, each of which is averaged over its replicates.
"""

import argparse
import functools
import itertools
from collections.abc import Callable

import common
import numpy as np
import pandas as pd
import peers
from common import checked
from problems import EXTRA_RISKS, quantal_study, score
from scipy.special import expit

import constrained_gp as cgp

GRID = np.linspace(0.01, 0.99, 100)
CONVEX = {
    "parabola": lambda x: 6 * (x - 0.45) ** 2,
    "steep U": lambda x: 4 * (2 * x - 1) ** 8,
    "bathtub": lambda x: 5 * np.exp(-25 * x) + 3 * np.exp(12 * (x - 1)),
    "V": lambda x: 4 * np.abs(x - 0.35),
    "hinge": lambda x: 6 * np.maximum(x - 0.6, 0),
    "exponential": lambda x: 3 * np.exp(3 * (x - 1)),
}
RISKS = {
    "logistic": lambda x: expit(8 * (x - 0.5)),
    "background": lambda x: 0.1 + 0.75 * expit(25 * (x - 0.6)),
    "hinge": lambda x: 0.05 + 1.4 * np.maximum(x - 0.5, 0),
    "saturating": lambda x: 0.05 + 0.8 * (1 - np.exp(-7 * x)),
    "two rises": lambda x: 0.1 + 0.35 * (expit(30 * (x - 0.25)) + expit(30 * (x - 0.75))),
}
SUMS = {
    "sigmoid, decay": lambda a, b: 2 * expit(20 * (a - 0.5)) + 2 * np.exp(-5 * b),
    "hinge, line": lambda a, b: 4 * np.maximum(a - 0.5, 0) - b,
    "root, step": lambda a, b: 2 * np.sqrt(a) - expit(60 * (b - 0.4)),
    "square, flat": lambda a, b: 2 * a**2 + 0 * b,
}


def convex_case(name: str, rng: np.random.Generator) -> tuple:
    x = rng.random(200)
    data = pd.DataFrame({"x": x, "y": CONVEX[name](x) + 0.3 * rng.normal(size=200)})
    fit = functools.partial(cgp.fit, x, data["y"], "convex", progress_bar=False)
    return fit, data, pd.DataFrame({"x": GRID}), CONVEX[name](GRID), ('y ~ s(x, bs="cx")', "gaussian")


def binomial_case(name: str, rng: np.random.Generator) -> tuple:
    x = np.linspace(0, 1, 50)
    data = pd.DataFrame({"x": x, "y": rng.binomial(20, RISKS[name](x))})
    fit = functools.partial(cgp.fit, x, data["y"], family="binomial", trials=20, progress_bar=False)
    # Given counts, scam warns and its bands come out far too wide, so it gets one row for each trial.
    trials = pd.DataFrame({"x": np.repeat(x, 20), "y": 1 * (np.arange(20) < data[["y"]].to_numpy()).ravel()})
    return fit, trials, pd.DataFrame({"x": GRID}), RISKS[name](GRID), ('y ~ s(x, bs="mpi")', "binomial")


def additive_case(name: str, rng: np.random.Generator) -> tuple:
    data, test = (pd.DataFrame(rng.random((count, 2)), columns=["a", "b"]) for count in (250, 200))
    data["y"], test = SUMS[name](data["a"], data["b"]) + 0.3 * rng.normal(size=250), 0.01 + 0.98 * test
    fit = functools.partial(cgp.fit_formula, "y ~ increasing(a) + decreasing(b)", data, progress_bar=False)
    return (
        fit,
        data,
        test,
        SUMS[name](test["a"], test["b"]),
        ('y ~ s(a, bs="mpi") + s(b, bs="mpd")', "gaussian"),
    )


def compare(title: str, names: dict, case: Callable[..., tuple], options: argparse.Namespace) -> None:
    keys = list(itertools.product(enumerate(names), range(options.replicates)))
    cases = [case(name, np.random.default_rng([options.seed, number, at])) for (number, name), at in keys]
    checked(cases[0][0])
    bands, rows = peers.scam([peers.Task(data, test, *task) for _, data, test, _, task in cases]), []
    for (fit, _, test, truth, _), scam in zip(cases, bands, strict=True):
        result, run = checked(fit)
        theirs = score(scam, truth) | {"seconds": scam["seconds"][0]}
        rows.append(score(result.predict(test), truth) | run | {f"scam {key}": theirs[key] for key in theirs})
    table = pd.DataFrame(rows, [name for (_, name), _ in keys]).groupby(level=0, sort=False).mean()
    table.loc["all"] = table.mean()
    for key in ("rmse", "interval"):
        ratios = (table.pop(key) / table.pop(f"scam {key}"))[:-1]
        table[f"{key} / scam"] = [*ratios, common.geometric_mean(ratios)]
    common.show(title, table, 3)


def places(options: argparse.Namespace) -> None:
    rows = []
    for replicate in range(9 * options.replicates):
        rng = np.random.default_rng([options.seed, replicate])
        dose = np.repeat(np.append(0, np.geomspace(0.1, 100, 11)), 6)
        middle, hill, fine = 10 ** rng.uniform(0, 1.2), rng.uniform(0.8, 3), np.linspace(0, 100, 100_001)
        response, curve = (at**hill / (middle**hill + at**hill) for at in (dose, fine))
        fit, run = checked(
            functools.partial(cgp.fit, dose, response + 0.08 * rng.normal(size=72), progress_bar=False)
        )
        low, high = checked(fit.effective_dose)[0].interval()
        rows.append(("ED50", low <= np.interp(curve[-1] / 2, curve, fine) <= high, *run.values()))

        x, start, power = rng.random(150), rng.uniform(0.25, 0.6), (1, 0.5, 2)[replicate % 3]
        y = (np.maximum(x - start, 0) / (1 - start)) ** power + 0.1 * rng.normal(size=150)
        fit, run = checked(functools.partial(cgp.fit, x, y, progress_bar=False))
        low, high = fit.onset().interval()
        rows += [(name, low <= start <= high, *run.values()) for name in ("onset", f"onset, power {power}")]
    table = pd.DataFrame(rows, columns=["place", "covered", *run]).groupby("place")
    common.show("Coverage of 95% intervals", table.mean().assign(fits=table.size()), 3)


def quantal(options: argparse.Namespace) -> None:
    rows = []
    for name, replicate in itertools.product(EXTRA_RISKS, range(6 * options.replicates)):
        dose, affected, animals, truth = quantal_study(name, replicate)
        settings = {"family": "binomial", "trials": animals, "progress_bar": False}
        fit, run = checked(functools.partial(cgp.fit, dose, affected, **settings))
        # A dose that is over the top one is scored as the top one.
        found, study = fit.benchmark_dose(), {"problem": name, "truth": truth}
        bmd, bmdl = np.minimum([found.median, found.lower_limit()], dose.max())
        rows.append(study | {"peer": "constrained-gp", "bmd": bmd, "bmdl": bmdl} | run)
        bmd, bmdl = peers.bmds(dose, affected, animals)
        rows.append(study | {"peer": "BMDS", "bmd": bmd, "bmdl": bmdl})
    table = pd.DataFrame(rows)
    table = table.assign(
        above=table["bmdl"] > table["truth"],
        error=np.abs(np.log(table["bmd"] / table["truth"])),
        ratio=table["bmdl"] / table["truth"],
    )
    for peer, own in table.groupby("peer"):
        kinds = own.groupby("problem", sort=False).agg({"above": "mean", "error": "mean", "ratio": "median"})
        kinds.loc["all"] = [*kinds[["above", "error"]].mean(), common.geometric_mean(kinds["ratio"])]
        common.show(f"{peer}: BMDL above the truth, |log(BMD / truth)|, and BMDL / truth", kinds, 3)
    common.show("Our fits", table[list(run)].dropna().astype(float).agg(["mean", "max"]), 3)


def real(options: argparse.Namespace) -> None:
    def curve(name: str, x: str, y: str, shape: str, ask: Callable = repr, **given: str) -> None:
        data = peers.dataset(name)
        given |= {"trials": data[given["trials"]]} if "trials" in given else {}
        fit, run = checked(lambda: cgp.fit(data[x], data[y], shape, progress_bar=False, **given))
        print(f"{name}, {shape}: {run}, {fit.draws(data[x][:1]).shape[1]} draws, {ask(fit)}", flush=True)

    def formula(name: str, text: str, family: str) -> None:
        data = peers.dataset(name)
        fit, run = checked(lambda: cgp.fit_formula(text, data, family=family, progress_bar=False))
        print(f"{name}: {run}, {fit}", flush=True)

    print("\nSeconds include any compilation.")
    median = functools.partial(cgp.Curve.crossing, level=0.5)
    curve("MASS::menarche", "Age", "Menarche", "increasing", median, family="binomial", trials="Total")
    curve("drc::ryegrass", "conc", "rootl", "decreasing", cgp.Curve.effective_dose)
    curve("drc::ryegrass", "conc", "rootl", "decreasing_s_shaped", cgp.Curve.effective_dose)
    curve("MASS::wtloss", "Days", "Weight", "decreasing_convex")
    curve("engel", "income", "foodexp", "increasing_concave")
    curve("np::cps71", "age", "logwage", "concave", cgp.Curve.peak)
    curve("np::cps71", "age", "logwage", "unimodal", cgp.Curve.peak)
    curve("MASS::mcycle", "times", "accel", "unconstrained")
    curve("boot::downs.bc", "age", "r", "convex", family="binomial", trials="m")
    curve("boot::nitrofen", "conc", "total", "decreasing", family="poisson")
    curve("drc::decontaminants", "conc", "count", "decreasing", family="negative_binomial")
    formula("datasets::airquality", "Ozone ~ increasing(Temp) + decreasing(convex(Wind)) + Solar.R", "gamma")
    formula(
        "diabetes", "target ~ increasing(bmi) + increasing(s5) + decreasing(s3) + bp + C(sex)", "gaussian"
    )


if __name__ == "__main__":
    parts: dict[str, Callable] = {
        "convex": functools.partial(compare, "Convex: 200 rows", CONVEX, convex_case),
        "binomial": functools.partial(compare, "Binomial: 50 doses of 20 trials", RISKS, binomial_case),
        "additive": functools.partial(compare, "Additive: 250 rows", SUMS, additive_case),
        "places": places,
        "quantal": quantal,
        "real": real,
    }
    parser = common.arguments(__doc__, list(parts))
    parser.add_argument("--replicates", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    common.describe_machine()
    for part in settings.only:
        parts[part](settings)
