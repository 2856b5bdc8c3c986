"""`fit_sparse`: sparse linear regression, from data in the user's units to a result."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from constrained_gp.data import checks
from constrained_gp.data import columns as tables
from constrained_gp.data.columns import ColumnLike, TableLike, as_series, check_paired, find_columns
from constrained_gp.data.predictors import Predictors
from constrained_gp.fitting.backends.base import Problem, Run, Verdict
from constrained_gp.fitting.backends.mcmc import Mcmc, SampleOn, progress_bar
from constrained_gp.fitting.fit_warnings.sparse import skew, wild_cells
from constrained_gp.fitting.options import SamplingOptions, takes
from constrained_gp.inference.runtime.isolation import single_threaded
from constrained_gp.inference.sparse import pilot
from constrained_gp.inference.sparse.chain import SparseMethod
from constrained_gp.inference.sparse.inputs import Columns, Inputs, padded_inputs
from constrained_gp.inference.sparse.pairs import find_partners
from constrained_gp.models.families import FAMILIES
from constrained_gp.models.links import Scale
from constrained_gp.models.regression import Regression
from constrained_gp.models.sparse import error_law
from constrained_gp.models.sparse.regression import size_ratio
from constrained_gp.numerics.arrays import Draws
from constrained_gp.results.observed import Observed
from constrained_gp.results.sparse_fit import SparseFit
from constrained_gp.results.sparse_posterior import SparsePosterior, inclusion_by_chain

MAX_SLOTS, MAX_ATOMS = 768, 96
MAX_DISAGREEMENT = 0.1
_FIRST_SLOTS = 24
# Shares of the rows with one value of y: to allow no narrow atoms, and to use normal errors.
_TIED, _MOSTLY_TIED = 0.05, 0.25


@takes(SamplingOptions)
def fit_sparse(
    X: TableLike,
    y: ColumnLike,
    *,
    family: str = "symmetric",
    keep: Sequence = (),
    expected_size: float | None = None,
    **options: Any,
) -> SparseFit:
    """Fit a linear regression with an intercept, in which most coefficients are exactly zero.

    Args:
        X: An array or a data frame, with a row for each response. Columns may outnumber rows.
        y: The response.
        family: "symmetric" learns the error's law, assuming only that it is symmetric. "gaussian" does not.
        keep: Columns that are in every model: names for a data frame, positions for an array.
        expected_size: The prior mean of the number of other columns in the model. By default each
            further one costs a factor of ``columns ** -0.05``.
        **options: Those of `SamplingOptions`.

    Warns:
        ConvergenceWarning: If chains differ by over 0.1 on an inclusion probability, or the fitted values
            have not converged.
        DataWarning: If a wild cell of X hides its column's effect, or the errors are skewed.
    """
    chosen = SamplingOptions(**options)
    checks.check_choice("family", family, ("symmetric", "gaussian"))
    check_paired({"X": X, "y": y})
    (names, matrix), response = tables.read_matrix(X, "X"), tables.read_column(y, "y", times=False)
    if len(matrix) < 3:
        raise ValueError(f"A regression and its noise need at least 3 rows, got {len(matrix)}.")
    counts = np.unique(response.values, return_counts=True)[1]
    tied_share = counts.max() / len(matrix) if counts.max() > 3 else 0
    if family == "symmetric" and (len(counts) == 2 or tied_share > _MOSTLY_TIED):
        # An error with a mode on each value would explain such a response by itself, and hide every column.
        family = "gaussian"
        if len(counts) == 2:
            warnings.warn(f"{response.name} takes only two values, so normal errors are used.", stacklevel=2)
    # Sorted rows give the same draws in whatever order they came.
    order = np.lexsort((*matrix.T[:8], response.values))
    rows, values = matrix[order], response.values[order]
    ranges = np.ptp(rows, 0)
    varies, centres = ranges > 0, rows.mean(0)
    rows = (rows - centres) / np.where(varies, ranges, np.inf)
    spreads = np.where(varies, rows.std(0), 1)
    kept = np.unique(find_columns(names, [keep] if np.isscalar(keep) else keep))
    if not varies[kept].all():
        constant = names[kept[~varies[kept]][0]]
        raise ValueError(f"keep names the constant column {constant!r}. There is already an intercept.")

    columns = np.vstack([np.ones(len(rows)), (rows / spreads).T])
    is_free = np.append(False, varies)
    is_free[kept + 1] = False
    free = is_free.sum()
    if expected_size is not None and not 0 < checks.check_number("expected_size", expected_size) < free:
        raise ValueError(f"expected_size must lie between 0 and {free}, the columns that may be chosen.")
    ratio = size_ratio(free, expected_size)
    num_atoms = 1 if family == "gaussian" else error_law.NUM_ATOMS
    fixed = np.append(0, kept + 1)
    with single_threaded():
        design = Columns(columns, is_free, ratio, find_partners(columns, is_free))
        scale, start = _scale_and_start(design, values, fixed)
    tied = family == "symmetric" and tied_share > _TIED
    sites, _, doubts, *_ = _sample(chosen, design, scale.standardise(values), start, num_atoms, tied)

    index, coefficients = sites.pop("index")[..., 1:], sites.pop("values")
    sites["level"], sites["values"] = coefficients[..., 0], coefficients[..., 1:]
    sites["index"] = np.where(index < len(columns), index - 1, -1)
    if family == "gaussian":
        sites["log_noise"] = np.log(sites["scales"][..., 0])
    model, spreads = Regression((), FAMILIES[family]), np.where(varies, ranges * spreads, 1)
    posterior = SparsePosterior(model, scale, sites, centres=centres, spreads=spreads)
    errors = response.values - posterior.mean_at(matrix)
    found = list(wild_cells(matrix, errors, names, as_series(y, "y").index))
    for warning in (*(found or (skew(errors) if family == "symmetric" else ())), *doubts):
        warnings.warn(warning, stacklevel=2)
    return SparseFit(posterior, Observed(Predictors((), (), matrix), response, None), names)


def _scale_and_start(design: Columns, y: np.ndarray, fixed: np.ndarray) -> tuple[Scale, pilot.Pilot]:
    """Scale y so that a typical coefficient of the pilot is 1, which is the slab's scale."""
    columns = design.columns
    robust = Scale(np.median(y), 1.4826 * np.median(np.abs(y - np.median(y))) or Scale.of(y).spread)
    start = pilot.search(columns, robust.standardise(y), fixed, design.is_free, design.partners)
    level, slopes = start.values[0], start.values[1:]
    # The spread of y counts as one more. Outliers must not inflate it, nor may it miss a signal in few rows.
    typical = np.mean([*np.abs(slopes), max(np.std(start.values @ columns[start.held]), 1)])
    scale = Scale(robust.restore(level), robust.spread * typical)
    return scale, pilot.describe(columns, scale.standardise(y), start.held, np.append(0, slopes / typical))


class SparseProblem(Problem):
    def __init__(self, columns: np.ndarray, inputs: Inputs, num_atoms: int) -> None:
        self.data, self.width = inputs, 2 * len(inputs.held) + 3 * num_atoms
        self._num_columns, self._num_atoms = len(columns), num_atoms
        self._watched = np.pad(columns[:, np.linspace(0, len(columns.T) - 1, 8, dtype=int)], ((0, 1), (0, 0)))

    def method(self, sampler: str, num_warmup: int) -> SparseMethod:
        return SparseMethod(self._num_atoms)

    def caps(self, sites: Draws) -> tuple[bool, bool]:
        """Whether the draws ran out of slots, and of atoms."""
        is_full = (sites["index"] < self._num_columns).all(-1).mean() > 0.001
        return is_full, self._num_atoms > 1 and sites["weights"][..., -1].mean() > error_law.MAX_LAST_WEIGHT

    def judge(self, sites: Draws) -> Verdict:
        if any(self.caps(sites)):
            return Verdict()
        index = np.minimum(sites["index"], self._num_columns)
        gap = np.ptp(inclusion_by_chain(index, self._num_columns + 1)[:, :-1], 0).max()
        if gap > MAX_DISAGREEMENT:
            return Verdict(f"chains differ by {gap:.2f} on an inclusion (the limit is {MAX_DISAGREEMENT})")
        return Verdict.of(np.stack([np.sum(row[index] * sites["values"], -1) for row in self._watched.T], -1))


def _sample(
    options: SamplingOptions, design: Columns, y: np.ndarray, start: pilot.Pilot, num_atoms: int, tied: bool
) -> Run:
    """Sample, and start again with more room if a cap on the support, the atoms or their scales binds."""
    columns, num_slots = design.columns, _FIRST_SLOTS
    # Two slots spare let a pair enter, and show that the cap does not bind.
    while num_slots < min(1.5 * len(start.held) + 4, len(columns) + 2):
        num_slots *= 2
    while True:
        if num_slots > MAX_SLOTS or num_atoms > MAX_ATOMS:
            raise ValueError(
                f"The fit needs over {MAX_SLOTS} columns at once, or over {MAX_ATOMS} normals for its error. "
                "These are the limits: the model is for few signals."
            )
        problem = SparseProblem(columns, padded_inputs(design, y, start, num_slots, tied), num_atoms)
        with progress_bar(options) as bar:
            ((_, run),) = SampleOn(Mcmc(options, "sparse", bar)).run([problem])
        index, values = run.sites["index"][0, -1], run.sites["values"][0, -1]
        end = pilot.describe(columns, y, index[index < len(columns)], values[index < len(columns)])
        more_slots, more_atoms = problem.caps(run.sites)
        too_wide = end.scale < start.scale / 3 and len(end.held) < len(y) / 2
        if not (more_slots or more_atoms or too_wide):
            return run
        num_slots, num_atoms = num_slots * (1 + more_slots), num_atoms * (1 + more_atoms)
        start = end if too_wide else start
