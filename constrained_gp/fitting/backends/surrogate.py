"""Fits many rows by sampling a cheap surrogate of their likelihood, and then correcting for it.

Each draw is weighed by the exact likelihood over the surrogate, and each chain is resampled by those weights.
That reads the rows once a draw, where the kernel would read them a hundred times. If the weights are
uneven, the kernel runs on the rows after all.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from constrained_gp.fitting.backends.base import Backend, Problem, Run, Verdict, run_some
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.backends.row_sums import RowSums
from constrained_gp.fitting.options import SamplingOptions
from constrained_gp.inference.runtime import runner
from constrained_gp.inference.runtime.samplers import Method
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.regression import RegressionData
from constrained_gp.models.rows import Rows, pooled_rows
from constrained_gp.numerics.arrays import Draws

MANY_ROWS = 2048
_MAX_PARAMETERS, _POOLS = 1000, 512
_ROUNDS, _PILOT_WARMUP, _PILOT_DRAWS = 25, 100, 64
# Of a pilot's log weights: small enough to stop at, and too large to be worth a full run.
_GOOD_SPREAD, _MAX_SPREAD = 0.1, 0.5
# Draws this many times heavier than the mean show a tail that the surrogate lacks. They may hold this share.
_HEAVY, _MAX_HEAVY_SHARE = 4, 0.005


class Reweighted(NamedTuple):
    """Gives a backend a surrogate of each problem that has many rows, or failing that the problem itself."""

    inner: Backend
    options: SamplingOptions

    def run(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Run]]:
        left = []
        for place, problem in enumerate(problems):
            surrogate = isinstance(problem, RegressionProblem) and _surrogate(problem, self.options)
            if surrogate and (run := dict(self.inner.run([surrogate]))[0]).sites:
                yield place, run
            else:
                left.append(place)
        yield from run_some(self.inner, problems, left)


class SurrogateProblem(Problem):
    """The noise's floor is inside a surrogate, so it has no easier stages."""

    def __init__(self, problem: RegressionProblem, exact: RowSums, rows: Rows | Quadratic, seed: int) -> None:
        self.data, self.width = problem.data._replace(rows=rows), 2 * problem.width
        self._problem, self._exact, self._rng = problem, exact, np.random.default_rng(seed)
        self._surrogate = rows if isinstance(rows, Quadratic) else RowSums(problem.model, self.data)

    def method(self, sampler: str, num_warmup: int) -> Method:
        return Method(self._problem.model, sampler, unkept=self._problem.model.unkept)

    def judge(self, sites: Draws) -> Verdict:
        return self._problem.judge(sites)

    def correct(self, sites: Draws) -> Draws:
        parameters = sites.pop("parameters")
        flat = np.concatenate(parameters)
        log_weights = np.reshape(self._exact.at(flat) - self._surrogate.at(flat), parameters.shape[:2])
        if (chosen := resample(log_weights, self._rng)) is None:
            return {}
        return {name: draws[np.arange(len(draws))[:, None], chosen] for name, draws in sites.items()}


def _surrogate(problem: RegressionProblem, options: SamplingOptions) -> SurrogateProblem | None:
    model, rows = problem.model, problem.data.rows
    can_pool = model.is_one_curve and model.family.additive
    many = MANY_ROWS * (1 if can_pool else 2)  # a quadratic needs more rows to come close
    if not isinstance(rows, Rows) or len(rows.y) <= many or not model.family.has_one_mode:
        return None
    exact = RowSums(model, problem.data)
    # Pools keep the long tails of a likelihood where events are rare.
    if can_pool:
        cheap = pooled_rows(rows, max(_POOLS // (len(problem.knots[0]) - 1), 2))
        return SurrogateProblem(problem, exact, cheap, options.seed)
    quadratic = _settle(Method(model, unkept=model.unkept), problem.data, exact, options.seeds[:1])
    return quadratic and SurrogateProblem(problem, exact, quadratic, options.seed)


@np.errstate(invalid="ignore", over="ignore")
def _settle(method: Method, data: RegressionData, exact: RowSums, seeds: np.ndarray) -> Quadratic | None:
    """Expand the likelihood about the mean of a short chain on the last expansion, as in Newton's method."""
    centre = exact.start()
    if len(centre) > _MAX_PARAMETERS:
        return None
    height, settled = exact.at(centre[None])[0], 0
    for _ in range(_ROUNDS):
        quadratic = exact.expand(centre)
        pilot = runner.start_chains(method, [data._replace(rows=quadratic)], seeds, _PILOT_WARMUP)
        points = pilot.run(_PILOT_DRAWS, lambda _: None, [0])[0]["parameters"][0]
        spread, step = np.std(exact.at(points) - quadratic.at(points)), points.mean(0) - centre
        # Once a step is no longer than the draws' scatter, more rounds only stir the centre.
        settled += step @ quadratic.curvature @ step < np.sum(np.cov(points.T) * quadratic.curvature)
        if spread < (_MAX_SPREAD if settled else _GOOD_SPREAD):
            return quadratic
        if settled > 2:
            break
        # Far from the mode a step can overshoot. Near it, the prior may rightly cost some likelihood.
        trials = centre + 0.5 ** np.arange(8)[:, None] * step
        heights = exact.at(trials)
        fair = np.flatnonzero(heights > height - len(centre))
        if not fair.size:
            break
        centre, height = trials[fair[0]], heights[fair[0]]
    return None


def resample(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Choose among each chain's draws by systematic resampling, in order, unless the weights are uneven."""
    count, weights = log_weights.shape[1], softmax(log_weights, 1)
    heavy_share = weights[count * weights > _HEAVY].sum() / len(weights)
    if not (np.isfinite(weights).all() and heavy_share < _MAX_HEAVY_SHARE):
        return None
    ends = count * weights.cumsum(1)[:, :-1]
    return np.array([np.searchsorted(own, np.arange(count) + rng.random()) for own in ends])
