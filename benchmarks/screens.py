"""Screens and related groups.

accuracy    300 compounds, alone and pooled, beside drc; and hit calls
speed       CPU time for 3,000, beside drc
scale       CPU time and peak memory for 1,000 and 10,000, with a table of ED50s and a saved file
agreement   the library against the kernel, on 200 small problems
related     a pooled formula beside mgcv's factor smooth
replicates  how well held-out replicates are predicted; it needs --data

--data names a CSV file with the columns group, x, y and truth, in place of the simulated one. For `related`
it has a column study too, and for `replicates` no truth.
"""

import argparse
import functools
import resource
import sys
import tempfile
import warnings
from pathlib import Path

import common
import numpy as np
import pandas as pd
import peers
from scipy.special import expit

import constrained_gp as cgp

sys.path.append(str(peers.ROOT / "tests"))
import monte_carlo

fit_many = functools.partial(cgp.fit_many, progress_bar=False)


def compounds(count: int, options: argparse.Namespace) -> pd.DataFrame:
    """Viability at ten doses. Half are inactive, and the rest fall along asymmetric sigmoids."""
    if options.data:
        return pd.read_csv(options.data).query("group < @count")
    rng, dose = np.random.default_rng(0), np.geomspace(0.002, 40, 10)
    depth, middle = (
        rng.uniform(30, 100, (count, 1)) * rng.integers(2, size=(count, 1)),
        rng.normal(0, 1.8, (count, 1)),
    )
    slope, skew = rng.lognormal(0, 0.4, (2, count, 1))
    truth = rng.normal(100, 3, (count, 1)) - depth * expit(slope * (np.log(dose) - middle)) ** skew
    columns = {"group": np.arange(count)[:, None], "x": dose, "y": rng.normal(truth, 7), "truth": truth}
    return pd.DataFrame({name: np.broadcast_to(own, truth.shape).ravel() for name, own in columns.items()})


def peer(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    return peers.run_r("screens.R", rows=rows.assign(peer=name))


def scores(band: pd.DataFrame, rows: pd.DataFrame) -> dict[str, float]:
    (mean, lower, upper), truth = band[["mean", "lower", "upper"]].to_numpy().T, rows["truth"].to_numpy()
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    rmse = np.sqrt(np.mean((mean - truth) ** 2))
    return {
        "rmse": rmse,
        "interval score": np.mean(upper - lower + 40 * miss),
        "coverage": np.mean(miss == 0),
    }


def accuracy(options: argparse.Namespace) -> None:
    rows = compounds(300, options)
    table, is_hit = {"drc": scores(peer("drc", rows), rows)}, rows.groupby("group")["truth"].agg(np.ptp) > 20
    for name, pool in (("alone", False), ("pooled", True)):
        many = fit_many(rows["x"], rows["y"], rows["group"], "decreasing", pool=pool)
        called = many.table(lambda fit: fit.change().probability(below=-20))["value"] >= 0.95
        calls = {"hits": is_hit.sum(), "called": called.sum(), "false": (called & ~is_hit).sum()}
        table[name] = scores(pd.concat([fit.predict() for fit in many.values()]), rows) | calls
    common.show("300 compounds", pd.DataFrame(table).T, 3)


def speed(options: argparse.Namespace) -> None:
    rows = compounds(3000, options)
    table = {"drc": {"seconds": peer("drc", rows)["seconds"][0]}}
    for name, pool in (("alone", False), ("pooled", True)):
        given = rows["x"], rows["y"], rows["group"], "decreasing"
        many, seconds = common.cpu_seconds(functools.partial(fit_many, *given, pool=pool))
        own = many.summary()
        counts = {"by the kernel": own["r_hat"].notna().sum(), "unconverged": (~own["converged"]).sum()}
        table[name] = {"seconds": seconds, "over drc": seconds / table["drc"]["seconds"]} | counts
    common.show("3,000 compounds, with any compilation", pd.DataFrame(table).T)


def scale(options: argparse.Namespace) -> None:
    table = {}
    for count in (1000, 10_000):
        rows = compounds(count, options)
        many, seconds = common.cpu_seconds(
            functools.partial(fit_many, rows["x"], rows["y"], rows["group"], "decreasing")
        )
        table[count] = {
            "fit": seconds,
            "table": common.cpu_seconds(functools.partial(many.table, "effective_dose"))[1],
        }
        table[count]["peak GiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        if count == 1000:
            with tempfile.TemporaryDirectory() as folder:
                table[count]["save"] = common.cpu_seconds(
                    functools.partial(many.save, path := Path(folder) / "a.nc")
                )[1]
                table[count]["file MB"] = path.stat().st_size / 1e6
        del many
    common.show("CPU seconds", pd.DataFrame(table).T)


def agreement(options: argparse.Namespace) -> None:
    rng, table = np.random.default_rng(1), {}
    kinds = [
        ("monotone", "gaussian"),
        ("convex", "gaussian"),
        ("increasing", "binomial"),
        ("peak", "gaussian"),
    ]
    for shape, family in kinds:
        frames = []
        for group in range(50):
            doses = np.append(0, np.sort(rng.uniform(0.05, 1, rng.integers(3, 9))) ** rng.integers(1, 4))
            x, middle = doses.repeat(rng.integers(1, 4, len(doses))), rng.uniform(0.1, 0.8)
            forms = {"convex": 3 * (x - middle) ** 2, "peak": np.exp(-9 * (x - middle) ** 2)}
            truth = rng.uniform(0, 5) * forms.get(shape, expit(rng.uniform(3, 15) * (x - middle)))
            y = rng.normal(truth) if family == "gaussian" else rng.binomial(10, expit(truth - 2.5))
            frames.append(pd.DataFrame({"x": x, "y": y, "group": group}))
        rows, trials = pd.concat(frames, ignore_index=True), 10 if family == "binomial" else None
        given = functools.partial(
            fit_many, rows["x"], rows["y"], rows["group"], shape, family=family, trials=trials
        )
        found, expected = given(), given(num_chains=2, num_samples=1000)
        for group, fit in found.items():
            points = fit._paths.landmarks(5)
            both = (monte_carlo.from_chains(own.draws(points), 20) for own in (fit, expected[group]))
            table[shape, group] = monte_carlo.z_scores(*both).ravel()
        print(shape, "least effective draws:", found.summary()["ess"].min().round(), end=", ")
        print("by the kernel:", found.summary()["r_hat"].notna().sum(), flush=True)
    z = pd.DataFrame(table).T.stack().groupby(level=0)
    summary = z.agg(
        rms=lambda own: np.sqrt(np.mean(own**2)), over_3=lambda own: np.mean(own > 3), largest="max"
    )
    common.show("Differences in means and sds, in standard errors", summary, 3)


def studies(options: argparse.Namespace) -> list[pd.DataFrame]:
    """Twenty groups of eight rows, which differ in height, size and potency."""
    if options.data:
        return [rows for _, rows in pd.read_csv(options.data).groupby("study")]
    found, group = [], np.arange(20).repeat(8)
    for rng in map(np.random.default_rng, range(6)):
        x, (level, rise, shift) = (
            rng.uniform(size=160),
            rng.normal(0, [[0.1], [0.2], [0.06]], (3, 20))[:, group],
        )
        truth = level + np.exp(rise) * expit(rng.uniform(6, 25) * (x - shift - rng.uniform(0.3, 0.7)))
        found.append(pd.DataFrame({"group": group, "x": x, "y": rng.normal(truth, 0.1), "truth": truth}))
    return found


def related(options: argparse.Namespace) -> None:
    table = []
    for rows in studies(options):
        formula, brief = "y ~ increasing(x, by=group, pool=True)", {"num_chains": 2, "num_samples": 600}
        fit = cgp.fit_formula(formula, rows, progress_bar=False, **brief)
        ours, theirs = (pd.Series(scores(band, rows)) for band in (fit.predict(), peer("mgcv", rows)))
        table.append([*(ours / theirs)[:2], ours["coverage"], theirs["coverage"]])
    frame = pd.DataFrame(table, columns=["rmse", "interval score", "coverage", "mgcv's"])
    frame.loc["all"] = [*map(common.geometric_mean, frame.T.values[:2]), *frame.mean()[2:]]
    common.show("Over mgcv's factor smooth", frame, 3)


def replicates(options: argparse.Namespace) -> None:
    """Each group's last replicate at each x is held out."""
    rows = pd.read_csv(options.data)
    is_held = rows.groupby(["group", "x"]).cumcount(ascending=False) == 0
    train, test = rows[~is_held], rows[is_held].set_index(["group", "x"])["y"]
    means = {
        "drc": train.assign(mean=peer("drc", train)["mean"].to_numpy())
        .groupby(["group", "x"])["mean"]
        .first()
    }
    for name, pool in (("alone", False), ("pooled", True)):
        many = fit_many(train["x"], train["y"], train["group"], pool=pool, num_chains=1)
        doses = {group: np.unique(fit._x) for group, fit in many.items()}
        means[name] = pd.concat(
            {group: many[group].predict(x).set_axis(x)["mean"] for group, x in doses.items()}
        )
    errors = pd.DataFrame({name: own.reindex(test.index) - test for name, own in means.items()})
    common.show(
        "Errors", pd.DataFrame({"rmse": np.sqrt((errors**2).mean()), "mean size": errors.abs().mean()}), 3
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, scale, agreement, related)}
    parser = common.arguments(__doc__, [*parts, "replicates"])
    parser.add_argument("--data")
    parser.set_defaults(only=list(parts))
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")
    common.describe_machine()
    for name in chosen.only:
        parts.get(name, replicates)(chosen)
