"""Notices noise that follows the row before, and fits again with that in the model."""

from collections.abc import Iterator, Sequence

import numpy as np
from tqdm.auto import tqdm

from constrained_gp.fitting.backends import solve
from constrained_gp.fitting.backends.base import Run
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.fit_warnings import residuals
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.inference.runtime import compiling
from constrained_gp.results.observed import Observed

# A false alarm costs only time, since the correlation is then learnt.
_ALPHA = 0.01
# With a larger share of tied x, neighbours are replicates, whose order may mean nothing.
_MOST_TIES = 0.1


def solve_with_dependence(
    options: RegressionOptions, problems: Sequence[RegressionProblem], bar: tqdm
) -> Iterator[tuple[int, RegressionProblem, Run]]:
    """Yield each problem's place, its final form, and that one's run."""
    again: dict[tuple, list[tuple[int, RegressionProblem]]] = {}
    for place, run in solve(options, problems, bar):
        if options.noise is None and (previous := _noticed(problems[place], run)) is not None:
            problem = problems[place].with_dependence(previous)
            again.setdefault(compiling.signature(problem.data), []).append((place, problem))
        else:
            yield place, problems[place], run
    for batch in again.values():
        for at, run in solve(options, [problem for _, problem in batch], bar):
            yield *batch[at], run


def as_chosen(problem: RegressionProblem, noise: str | None) -> RegressionProblem:
    """Apply ``noise="autocorrelated"``, which follows the first curve's x."""
    if noise != "autocorrelated":
        return problem
    if not _can_depend(problem):
        raise ValueError("noise='autocorrelated' needs family='gaussian', and no summaries or censoring.")
    if (chains := _along_x(problem.observed)[0]) is None:
        raise ValueError("noise='autocorrelated' follows x, but many rows share an x. Fit their means.")
    return problem.with_dependence(_previous(chains))


def _can_depend(problem: RegressionProblem) -> bool:
    model, observed = problem.model, problem.observed
    return (
        model.family.is_gaussian and not model.known_noise and observed.sd is None and observed.sides is None
    )


def _noticed(problem: RegressionProblem, run: Run) -> np.ndarray | None:
    """Return the previous rows, in the order that shows the most dependence, if any does."""
    # The published priors keep their own noise, and copied readings would pass for dependent ones.
    if not (_can_depend(problem) and problem.model.varying_noise) or problem.has_repeats:
        return None
    observed, posterior = problem.observed, problem.posterior(run.sites)
    law = posterior.averaged().law(observed.predictors, observed.sizes())
    if np.std(observed.y.values - law.eta) < residuals.NOISELESS * posterior.scale.spread:
        return None
    scores = np.ravel(posterior.family.residual(observed.y.values, law))
    orders = [(chains, residuals.ALONG_X) for chains in _along_x(observed) if chains]
    if residuals.has_own_order(observed.predictors.x[0], observed.y.values):
        orders.append(([np.arange(len(scores))], residuals.ALONG_ROWS))
    found = [residuals.serial_correlation(scores[np.hstack(own)], least, _ALPHA) for own, least in orders]
    return _previous(orders[np.argmax(np.round(found, 9))][0]) if max(found, default=0) > 0 else None


def _along_x(observed: Observed) -> list[list[np.ndarray] | None]:
    """For each shaped variable, the rows of each of its curves in order; None if too many are tied."""
    predictors, orders = observed.predictors, []
    for index, x in enumerate(predictors.x):
        if not (
            index and predictors.applies[index] is not None and np.array_equal(x, predictors.x[index - 1])
        ):
            orders.append((x, chains := list[np.ndarray]()))
        chains.append((rows := predictors.rows_of(index))[np.argsort(x[rows], kind="stable")])
    return [own if np.mean(np.diff(x[np.hstack(own)]) == 0) < _MOST_TIES else None for x, own in orders]


def _previous(chains: list[np.ndarray]) -> np.ndarray:
    previous = np.full(sum(map(len, chains)), -1)
    for rows in chains:
        previous[rows[1:]] = rows[:-1]
    return previous
