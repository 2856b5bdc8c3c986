"""`fit_many`: one curve for each of many groups."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from constrained_gp._xla import hardware
from constrained_gp.data.columns import ColumnLike, as_column, check_paired, read_labels
from constrained_gp.fitting.backends import backend_for, base, library, solve
from constrained_gp.fitting.backends.base import ConvergenceWarning
from constrained_gp.fitting.backends.library import Weighed
from constrained_gp.fitting.backends.mcmc import first_run, progress_bar
from constrained_gp.fitting.curve import Posed, pose
from constrained_gp.fitting.options import CurveOptions, takes
from constrained_gp.fitting.response import by_row
from constrained_gp.inference.library import entries
from constrained_gp.inference.runtime import compiling, runner
from constrained_gp.inference.runtime.isolation import single_threaded
from constrained_gp.models.shapes import ShapeLike
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.many_fit import Entry, ManyFit, Outcome
from constrained_gp.results.shelf import Held

_CHAINS_FOR_EACH_CORE, _CHAINS_FOR_EACH_GPU = 16, 1024
_WEIGHED_AT_ONCE = 128


@takes(CurveOptions)
def fit_many(
    x: ColumnLike,
    y: ColumnLike,
    by: ColumnLike,
    shape: ShapeLike = "monotone",
    *,
    pool: bool = False,
    **options: Any,
) -> ManyFit:
    """Fit each group's rows as `fit` would, or with a prior that the groups take from each other.

    A group that cannot be fitted is reported in the result's `summary()`, and the others go on. With over
    256 groups, each keeps 1,000 draws.

    Args:
        x: As for `fit`.
        y: As for `fit`.
        by: Each row's group.
        shape: As for `fit`.
        pool: Whether to learn what the groups have in common: the noise, the baseline, how many are
            inactive, and typical sizes and shapes. Each may have up to 32 distinct x.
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
    labels, errors, planned = (
        groups.categories.tolist(),
        [],
        first_run(chosen, chosen.sampler or "elliptical"),
    )
    members = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(np.bincount(groups.codes))[:-1])
    devices = runner.accelerators(chosen.devices, len(labels) * chosen.num_chains) or []
    num_gpus = sum(device.platform != "cpu" for device in devices)
    lanes = _CHAINS_FOR_EACH_GPU * num_gpus or _CHAINS_FOR_EACH_CORE * hardware.num_cores()

    def pose_group(number: int) -> Posed | Exception:
        own = {name: column.iloc[members[number]] for name, column in columns.items()}
        try:
            posed = pose(own.pop("x"), own.pop("y"), shape, dataclasses.replace(chosen, **own))
        except (ValueError, TypeError) as error:
            return error
        if pool and (needs := library.obstacle(posed.problem, True)):
            return ValueError(
                f"pool=True needs {needs}. Otherwise, use by=group and pool=True in fit_formula."
            )
        return posed

    def fit_batch(batch: list[tuple[int, Posed]]) -> Iterator[Entry]:
        problems, numbers = [posed.problem for _, posed in batch], [number for number, _ in batch]
        runs = ((at, problems[at], run) for at, run in pooled.run(problems, numbers)) if pooled else None
        bar.total -= len(batch) * planned  # a backend counts the chains that it runs
        for place, problem, run in runs or solve(backend_for(chosen, bar, len(labels)), problems):
            number, posed = batch[place]
            fit, found = posed.finish(problem, run)
            if run.packed:
                bar.total += planned
                bar.update(planned)
            elif len(labels) > base.MANY_GROUPS:
                fit = CurveFit(fit._posterior.thinned(base.KEPT_DRAWS), fit._observed, posed.axis)
            note, verdict = " ".join(map(str, found)), run.verdict
            outcome = Outcome(len(posed.labels), not run.doubts, verdict.ess, verdict.r_hat, note)
            yield labels[number], outcome, Held.of(fit, run.packed)

    def results() -> Iterator[Entry]:
        waiting: dict[tuple, list] = {}
        for number, label in enumerate(labels):
            if isinstance(posed := pose_group(number), Exception):
                errors.append(posed)
                yield label, Outcome(len(members[number]), note=str(posed)), None
                continue
            is_weighed = pool or not (chosen.asks_for_chains or library.obstacle(posed.problem))
            key = (posed.problem.model, compiling.signature(posed.problem.data), is_weighed)
            waiting.setdefault(key, []).append((number, posed))
            if len(waiting[key]) >= max(lanes / chosen.num_chains, is_weighed * _WEIGHED_AT_ONCE):
                yield from fit_batch(waiting.pop(key))
        for batch in waiting.values():
            yield from fit_batch(batch)

    # Small matrices fill the time between searches too.
    with progress_bar(chosen, len(labels) * planned) as bar, single_threaded():
        pooled = _taught(chosen, len(labels), pose_group) if pool else None
        many = ManyFit(str(getattr(by, "name", None) or "group"), labels, results())
    entries.release()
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


def _taught(options: CurveOptions, count: int, pose_group: Callable[[int], Posed | Exception]) -> Weighed:
    """Return a backend whose pool has learnt from a random choice of the groups."""
    if options.sampler is not None or options.num_warmup is not None:
        raise ValueError("pool=True runs no chains, so it does not combine with sampler or num_warmup.")
    found = ((at, pose_group(at)) for at in np.random.default_rng(options.seed).permutation(count).tolist())
    usable = ((at, posed.problem) for at, posed in found if isinstance(posed, Posed))
    backend, teachers = Weighed(options, None, count), dict(itertools.islice(usable, library.MOST_TEACHERS))
    return backend.taught(teachers) if teachers else backend
