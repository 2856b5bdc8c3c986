"""Studies as they are reported.

noise        coverage and warm CPU time under dependent noise, censoring and summaries, beside plain rows
few          coverage and interval score on 8 to 16 rows
calibration  coverage of the x behind new readings
potencies    ED50s of real studies and their ratios, beside drc's
"""

import argparse
import functools
import warnings

import common
import numpy as np
import pandas as pd
import peers
from problems import random_curve, score
from scipy import signal

import constrained_gp as cgp

X = np.linspace(0, 1, 300)
STUDIES = {
    "S.alba": {"Dose": "x", "DryMatter": "y", "Herbicide": "group"},
    "spinach": {"DOSE": "x", "SLOPE": "y", "HERBICIDE": "group"},
    "selenium": {"conc": "x", "dead": "y", "total": "trials", "type": "group"},
    "ryegrass": {"conc": "x", "rootl": "y"},
}
fit = functools.partial(cgp.fit, progress_bar=False)


def cases(truth: np.ndarray, rng: np.random.Generator) -> dict[str, functools.partial]:
    """The same curve and shocks, under each kind of noise and report."""
    shocks = 0.15 * max(np.ptp(truth), 1) * rng.normal(size=2 * len(X))
    y, found = truth + shocks[len(X) :], {}
    found["independent"] = functools.partial(fit, X, y)
    for rho in (0.5, 0.8):
        drift = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks)[len(X) :]
        found[f"AR(1), {rho}"] = functools.partial(fit, X, truth + drift)
    limit = np.quantile(y, 0.3)
    found["30% censored"] = functools.partial(
        fit, X, y.clip(limit), censored=np.where(y < limit, "left", "none")
    )
    table = pd.Series(y).groupby(np.arange(len(X)) // 10).agg(["mean", "std"])
    found["summaries"] = functools.partial(
        fit, X.reshape(-1, 10).mean(1), table["mean"], sd=table["std"], n=10
    )
    return found


def curve_at(seed: int) -> np.ndarray:
    problem = random_curve(seed)
    return np.interp(X, np.linspace(0, 1, len(problem.truth)), problem.truth)


def noise(settings: argparse.Namespace) -> None:
    rows = []
    for seed in range(settings.replicates + 1):
        truth = curve_at(seed)
        for name, run in cases(truth, np.random.default_rng(seed)).items():
            (result, checks), seconds = common.cpu_seconds(functools.partial(common.checked, run))
            own = {"case": name, "seed": seed, "dependent": result.noise == "autocorrelated"}
            rows.append(own | score(result.predict(X), truth) | checks | {"seconds": seconds})
    table = pd.DataFrame(rows)
    means = table.groupby("case", sort=False)[["coverage", "dependent", "converged", "warned"]].mean()
    # The first of each kind compiles.
    seconds = table[table["seed"] > 0].pivot(index="seed", columns="case", values="seconds")
    ratios = seconds.div(seconds["independent"], axis=0)
    common.show("300 rows", means.assign(time=ratios.apply(common.geometric_mean), slowest=ratios.max()), 3)


def few(settings: argparse.Namespace) -> None:
    rows = []
    for seed in range(6 * settings.replicates):
        truth, rng = curve_at(1000 + seed), np.random.default_rng(seed)
        count, copies = rng.choice([8, 12, 16]), 1 + seed % 2
        at = np.linspace(0, len(X) - 1, count // copies).round().astype(int).repeat(copies)
        y = rng.normal(truth[at], np.exp(rng.uniform(np.log(0.01), np.log(0.3))))
        result, checks = common.checked(functools.partial(fit, X[at], y))
        rows.append({"replicates": copies} | score(result.predict(X), truth) | checks)
    means = dict.fromkeys(["rmse", "interval", "seconds"], common.geometric_mean)
    means |= dict.fromkeys(["coverage", "converged", "warned"], "mean")
    common.show("8 to 16 rows", pd.DataFrame(rows).groupby("replicates").agg(means), 4)


def calibration(settings: argparse.Namespace) -> None:
    curves = {
        "saturating": lambda x: 2 * x / (0.4 + x),
        "falling": lambda x: -x,
        "convex": lambda x: x + x**2,
    }
    rng, x, rows = np.random.default_rng(0), np.linspace(0, 1, 60), []
    for name, curve in curves.items():
        for replicate in range(settings.replicates // 2):
            growth = replicate % 2
            result = fit(x, curve(x) + rng.normal(0, 0.04 * (1 + growth * x)))
            for true, count in zip(rng.uniform(0.05, 0.95, 40), [1, 4] * 20, strict=True):
                reading = curve(true) + rng.normal(0, 0.04 * (1 + growth * true), count).mean()
                low, high = result.calibrate(reading, count).interval()
                rows.append({"curve": name, "replicates": count, "covered": low < true < high})
    common.show("Coverage", pd.DataFrame(rows).pivot_table("covered", "curve", "replicates", margins=True), 3)


def potencies(settings: argparse.Namespace) -> None:
    for name, columns in STUDIES.items():
        rows = peers.dataset(f"drc::{name}").rename(columns=columns)
        rows["group"] = rows["group"].astype(str) if "group" in rows else name
        theirs = peers.run_r("drc.R", rows=rows).astype({"group": str}).set_index("group")
        options = {"family": "binomial", "trials": rows["trials"]} if "trials" in rows else {}
        with warnings.catch_warnings(action="ignore"):
            many = cgp.fit_many(rows["x"], rows["y"], rows["group"], progress_bar=False, **options)
            ours = {group: each.effective_dose(50) for group, each in many.items()}
        first, *others = theirs.index
        for group in others:
            (top, base), key = (theirs.loc[each] for each in (group, first)), f"{group} / {first}"
            ratio, errors = top["ed50"] / base["ed50"], (top["se"] / top["ed50"], base["se"] / base["ed50"])
            ours[key], theirs.loc[key] = ours[group] / ours[first], (ratio, ratio * np.hypot(*errors))
        table = pd.DataFrame(
            {key: each.summary()[["median", "lower", "upper"]] for key, each in ours.items()}
        ).T
        ed50, reach = theirs["ed50"], 1.96 * theirs["se"]
        common.show(name, table.assign(drc=ed50, drc_lower=ed50 - reach, drc_upper=ed50 + reach), 3)


if __name__ == "__main__":
    parts = {"noise": noise, "few": few, "calibration": calibration, "potencies": potencies}
    parser = common.arguments(__doc__, list(parts))
    parser.add_argument("--replicates", type=int, default=20)
    chosen = parser.parse_args()
    common.describe_machine()
    for part in chosen.only:
        parts[part](chosen)
