"""`fit_many`: one curve for each of many groups."""

import dataclasses
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from constrained_gp._xla import hardware
from constrained_gp.data.columns import ColumnLike, as_column, check_paired, read_labels
from constrained_gp.fitting.backends import solve
from constrained_gp.fitting.backends.base import ConvergenceWarning
from constrained_gp.fitting.backends.mcmc import first_run, progress_bar
from constrained_gp.fitting.curve import Posed, pose
from constrained_gp.fitting.options import CurveOptions, takes
from constrained_gp.fitting.response import by_row
from constrained_gp.inference.runtime import compiling, runner
from constrained_gp.models.shapes import ShapeLike
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.many_fit import Entry, ManyFit, Outcome

# With more groups than this, each keeps only so many of its draws.
_MANY_GROUPS, _KEPT_DRAWS = 256, 1000
_CHAINS_FOR_EACH_CORE, _CHAINS_FOR_EACH_GPU = 16, 1024


@takes(CurveOptions)
def fit_many(
    x: ColumnLike, y: ColumnLike, by: ColumnLike, shape: ShapeLike = "monotone", **options: Any
) -> ManyFit:
    """Fit each group's rows as `fit` would.

    A group that cannot be fitted is reported in the result's `summary()`, and the others go on. With over
    256 groups, each keeps 1,000 evenly spaced draws once its convergence has been judged.

    Args:
        x: As for `fit`.
        y: As for `fit`.
        by: Each row's group.
        shape: As for `fit`.
        **options: Those of `fit`.

    Warns:
        ConvergenceWarning: Once, if any group has not converged.
        UserWarning: Once, if any group has no fit or has another warning.
    """
    chosen = CurveOptions(**options)
    given = {"x": x, "y": y} | by_row(chosen.details)
    if not check_paired(given | {"by": by}):
        raise ValueError("There are no rows to fit.")
    columns = {name: as_column(data, name).reset_index(drop=True) for name, data in given.items()}
    groups = read_labels(by, "by")
    labels, errors, planned = groups.categories.tolist(), [], first_run(chosen, chosen.sampler)
    members = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(np.bincount(groups.codes))[:-1])
    devices = runner.accelerators(chosen.devices, len(labels) * chosen.num_chains) or []
    num_gpus = sum(device.platform != "cpu" for device in devices)
    lanes = _CHAINS_FOR_EACH_GPU * num_gpus or _CHAINS_FOR_EACH_CORE * hardware.num_cores()

    def fit_batch(batch: list[tuple[Hashable, Posed]]) -> Iterator[Entry]:
        bar.total -= len(batch) * planned  # a backend counts its own runs
        for place, problem, run in solve(chosen, [posed.problem for _, posed in batch], bar):
            label, posed = batch[place]
            fit, found = posed.finish(problem, run)
            if len(labels) > _MANY_GROUPS:
                fit = CurveFit(fit._posterior.thinned(_KEPT_DRAWS), fit._observed, posed.axis)
            note, verdict = " ".join(map(str, found)), run.verdict
            yield label, Outcome(len(posed.labels), not run.doubts, verdict.ess, verdict.r_hat, note), fit

    def results() -> Iterator[Entry]:
        waiting: dict[tuple, list] = {}
        for label, rows in zip(labels, members, strict=True):
            own = {name: column.iloc[rows] for name, column in columns.items()}
            try:
                posed = pose(own.pop("x"), own.pop("y"), shape, dataclasses.replace(chosen, **own))
            except (ValueError, TypeError) as error:
                errors.append(error)
                yield label, Outcome(len(rows), note=str(error)), None
                continue
            key = (posed.problem.model, compiling.signature(posed.problem.data))
            waiting.setdefault(key, []).append((label, posed))
            if len(waiting[key]) * chosen.num_chains >= lanes:
                yield from fit_batch(waiting.pop(key))
        for batch in waiting.values():
            yield from fit_batch(batch)

    with progress_bar(chosen, len(labels) * planned) as bar:
        many = ManyFit(str(getattr(by, "name", None) or "group"), labels, results())
    if not many:
        raise errors[0]
    summary = many.summary()
    if unsure := len(many) - summary["converged"].sum():
        message = f"{unsure} of {len(labels)} groups have not converged. See summary()."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if noted := len(errors) + (summary["converged"] & (summary["note"] != "")).sum():
        message = f"{noted} of {len(labels)} groups have no fit, or a warning. See summary()."
        warnings.warn(message, stacklevel=2)
    return many
