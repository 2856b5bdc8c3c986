"""Surfaces in two inputs.

accuracy  24 random surfaces, beside the best of scam's and mgcv's on each
nulls     how often each reference's interval holds zero where it is true
speed     a warm fit beside a single curve's and beside NUTS, and 100,000 rows beside 300
held_out  cross-validation beside mgcv; it needs --data

--data names a CSV file with the columns problem, a, b and y. For `accuracy`, rows with a `truth` in place of
y are where the surface is scored, and problems that differ only in `replicate` are averaged.
"""

import argparse
import functools
import warnings
from collections.abc import Callable

import common
import numpy as np
import pandas as pd
import peers
from scipy.special import expit
from screens import scores

import constrained_gp as cgp
from constrained_gp.inference.diagnostics import ess_and_r_hat

RISING, FALLING = "y ~ increasing(a) * increasing(b)", "y ~ decreasing(a) * decreasing(b)"
BRIEF = {"num_chains": 2, "num_samples": 400}
GRID = pd.DataFrame(np.mgrid[0.04:0.96:11j, 0.04:0.96:11j].reshape(2, -1).T, columns=["a", "b"])
fit_formula = functools.partial(cgp.fit_formula, progress_bar=False)


def random_surface(seed: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """One of eight ways to combine random rising curves. The last two are not a curve of a sum."""
    rng = np.random.default_rng([7, seed])

    def curve() -> Callable[[np.ndarray], np.ndarray]:
        at, steep, power = rng.uniform(0.25, 0.75), rng.uniform(6, 22), rng.lognormal(0, 0.7)
        forms = [lambda x: x, lambda x: (x + 0.02) ** power, lambda x: -np.expm1(-steep / 3 * x)]
        forms += [lambda x: expit(steep * (x - at))] * 2 + [lambda x: np.maximum(x, at * 0.7)]
        form = forms[rng.integers(len(forms))]
        return lambda x: (form(x) - form(0)) / (form(1) - form(0))

    f, g, h, k, w = curve(), curve(), curve(), curve(), rng.uniform(0.3, 0.7)
    order, turn = rng.uniform(-8, 3), rng.uniform(0.05, 0.25)
    return [
        lambda a, b: w * a + (1 - w) * (b if turn < 0.15 else g(b)),
        lambda a, b: w * f(a) + (1 - w) * g(b) if turn < 0.18 else f(a),
        lambda a, b: f(a) * g(b),
        lambda a, b: f(a) + g(b) - f(a) * g(b),
        lambda a, b: expit(40 * turn * (w * a + (1 - w) * b - 0.45) * 2),
        lambda a, b: (w * (a + 0.02) ** order + (1 - w) * (b + 0.02) ** order) ** (1 / order),
        lambda a, b: w * h(turn * a + (1 - turn) * b) + (1 - w) * k((1 - turn) * a + turn * b),
        lambda a, b: 0.3 * (f(a) + b) + 0.4 * h(a) * k(b),
    ][seed % 8]


def problem(seed: int, count: int | None = None) -> pd.DataFrame:
    rng, surface = np.random.default_rng([8, seed]), random_surface(seed)
    a, b = rng.uniform(size=(2, count or int(rng.choice([100, 200, 400]))))
    rows = pd.DataFrame({"a": a, "b": b, "y": rng.normal(surface(a, b), rng.uniform(0.05, 0.12))})
    return pd.concat([rows, GRID.assign(truth=surface(*GRID.to_numpy().T))]).assign(problem=seed, replicate=0)


def accuracy(options: argparse.Namespace) -> None:
    rows = pd.read_csv(options.data) if options.data else pd.concat(map(problem, range(100, 124)))
    rows = rows.assign(name=rows["problem"], problem=rows.groupby(["problem", "replicate"]).ngroup())
    train, test = rows.dropna(subset="y"), rows.dropna(subset="truth")
    theirs, table = peers.run_r("surfaces.R", train=train, test=test), []
    for number, grid in test.groupby("problem"):
        bands = dict(list(theirs[theirs["problem"] == number].groupby("peer")))
        bands["ours"] = fit_formula(RISING, train[train["problem"] == number], **BRIEF).predict(grid)
        table += [{"name": grid["name"].iloc[0], "by": by} | scores(band, grid) for by, band in bands.items()]
    means = pd.DataFrame(table).groupby(["by", "name"]).mean()
    ours = means.loc["ours"]
    ratios = (ours / means.drop("ours").groupby("name").min()).assign(coverage=ours["coverage"])
    ratios.loc["all"] = [*map(common.geometric_mean, ratios.T.values[:2]), ours["coverage"].mean()]
    common.show("Over the best peer", ratios, 3)


def drug_pair(reference: str, rng: np.random.Generator) -> pd.DataFrame:
    """Viability on a 6 by 6 grid, in duplicate, with no interaction by this reference."""
    doses = np.append(0, np.geomspace(0.1, 25, 5))
    a, b = (own.ravel().repeat(2) for own in np.meshgrid(doses, doses))
    first, second = a / rng.lognormal(0.5, 0.6), b / rng.lognormal(0.5, 0.6)
    slope, depth = rng.lognormal(0.2, 0.25), rng.uniform(0.6, 1)
    one, other, both = (1 - depth * own**slope / (1 + own**slope) for own in (first, second, first + second))
    forms = {
        "additive": (one + other) / 2,
        "bliss": one * other,
        "loewe": both,
        "hsa": np.minimum(one, other),
    }
    return pd.DataFrame({"a": a, "b": b, "y": rng.normal(forms[reference], 0.06)})


def nulls(options: argparse.Namespace) -> None:
    table = {}
    for reference in ("additive", "bliss", "loewe", "hsa"):
        fits = (
            fit_formula(FALLING, drug_pair(reference, np.random.default_rng(at)), **BRIEF) for at in range(20)
        )
        low, high = np.transpose([fit.surface().interaction(reference).mean.interval() for fit in fits])
        table[reference] = {
            "holds zero": np.mean((low <= 0) & (high >= 0)),
            "middle": np.mean(low + high) / 2,
        }
        table[reference]["width"] = np.mean(high - low)
    common.show("20 pairs each", pd.DataFrame(table).T, 3)


def speed(options: argparse.Namespace) -> None:
    table, short = [], {"num_chains": 1, "num_samples": 500}
    for seed in (200, 202, 203, 204, 206):
        rows, large = (problem(seed, count).dropna(subset="y") for count in (300, 100_000))
        runs = {
            "curve": functools.partial(cgp.fit, rows["a"], rows["y"], "increasing", progress_bar=False),
            "surface": functools.partial(fit_formula, RISING, rows),
            "NUTS": functools.partial(fit_formula, RISING, rows, sampler="nuts", **short),
            "100,000 rows": functools.partial(fit_formula, RISING, large),
        }
        found = {name: common.cpu_seconds(run) for name, run in runs.items()}
        rates = {
            name: ess_and_r_hat(found[name][0].draws(GRID))[0].min() / found[name][1]
            for name in ("surface", "NUTS")
        }
        table.append(
            {name: own[1] for name, own in found.items()} | {"over NUTS": rates["surface"] / rates["NUTS"]}
        )
    # The first only compiles.
    common.show("CPU seconds, and the ratio of effective draws a second", pd.DataFrame(table[1:]))


def held_out(options: argparse.Namespace) -> None:
    table = {}
    for name, rows in pd.read_csv(options.data).groupby("problem"):
        _, checks = common.checked(functools.partial(fit_formula, FALLING, rows))
        rows = rows.assign(problem=np.random.default_rng(0).permutation(len(rows)) % 6)
        train = pd.concat([rows[rows["problem"] != fold].assign(problem=fold) for fold in range(6)])
        test = rows.sort_values("problem", kind="stable")
        ours = [
            fit_formula(FALLING, train[train["problem"] == fold], **BRIEF).predict(own)
            for fold, own in test.groupby("problem")
        ]
        means = {"ours": pd.concat(ours)["mean"]}
        # The peers get the doses on the scale that suits them best, and rising, as scam's basis is.
        for scale, change in {
            "": lambda x: -x,
            " in logs": lambda x: -np.log(x + x[x > 0].min() / 2),
        }.items():
            both = pd.concat([train, test], keys=[0, 1]).assign(
                a=lambda own, f=change: f(own["a"]), b=lambda own, f=change: f(own["b"])
            )
            found = peers.run_r("surfaces.R", train=both.loc[0], test=both.loc[1])
            means |= {
                peer + scale: own["mean"] for peer, own in found.groupby("peer") if len(own) == len(test)
            }
        table[name] = {
            by: np.sqrt(np.mean((own.to_numpy() - test["y"].to_numpy()) ** 2)) for by, own in means.items()
        } | checks
    common.show("Six-fold RMSE, and the whole fit", pd.DataFrame(table).astype(float), 3)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, nulls, speed, held_out)}
    parser = common.arguments(__doc__, list(parts))
    parser.add_argument("--data")
    parser.set_defaults(only=list(parts)[:-1])
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")
    common.describe_machine()
    for name in chosen.only:
        parts[name](chosen)
