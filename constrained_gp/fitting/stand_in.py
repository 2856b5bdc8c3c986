"""Fits many rows by sampling a cheap stand-in for their likelihood, and then correcting for it.

Each draw is weighed by the exact likelihood over the stand-in, and each chain is resampled by those weights.
That reads the rows once a draw, where the kernel would read them a hundred times. If the weights are
uneven, the kernel runs on the rows after all.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from tqdm.auto import tqdm

from constrained_gp.fitting.problem import Problem
from constrained_gp.fitting.sampling import Job, Run, Sampling
from constrained_gp.inference import runner
from constrained_gp.inference.row_sums import RowSums
from constrained_gp.inference.runner import Sites
from constrained_gp.inference.samplers import Method
from constrained_gp.models.families import Symmetric
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.regression import Regression, RegressionData
from constrained_gp.models.rows import Rows, pooled_rows

MANY_ROWS = 2048
_MAX_PARTS, _POOLS = 1000, 512
_ROUNDS, _PILOT_WARMUP, _PILOT_DRAWS = 25, 100, 64
# Of a pilot's log weights: small enough to stop at, and too large to be worth a full run.
_GOOD_SPREAD, _MAX_SPREAD = 0.1, 0.5
# Draws this many times heavier than the mean show a tail that the stand-in lacks. They may hold this share.
_HEAVY, _MAX_HEAVY_SHARE = 4, 0.005


class UnevenWeightsError(Exception):
    """The stand-in is too far from the likelihood for its draws to be corrected."""


def solve(sampling: Sampling, problem: Problem) -> Run:
    with sampling.bar(1) as bar:
        return dict(solve_all(sampling, [problem], bar))[0]


def solve_all(sampling: Sampling, problems: list[Problem], bar: tqdm) -> Iterator[tuple[int, Run]]:
    """Yield the place and run of each problem. They must share compiled code."""
    left = list(range(len(problems)))
    if sampling.sampler == "elliptical" and _may_stand_in(problems[0]):
        for place, problem in enumerate(problems):
            to_come = bar.total - bar.n
            try:
                ((_, run),) = sampling.run_all([_stand_in_job(sampling, problem)], bar)
            except UnevenWeightsError:
                bar.total = bar.n + to_come
            else:
                left.remove(place)
                yield place, run
    if left:
        for index, run in sampling.run_all([sampling.job(problems[place]) for place in left], bar):
            yield left[index], run


def _may_stand_in(problem: Problem) -> bool:
    model, rows = problem.model, problem.data.rows
    # A mixture's parameters have many modes.
    if not isinstance(rows, Rows) or isinstance(model.family, Symmetric):
        return False
    # A quadratic needs more rows to come close.
    return len(rows.y) > MANY_ROWS * (1 if _can_pool(model) else 2)


def _can_pool(model: Regression) -> bool:
    return model.alone and model.family.additive


def _stand_in_job(sampling: Sampling, problem: Problem) -> Job:
    model, job, rng = problem.model, sampling.job(problem), np.random.default_rng(sampling.seed)
    exact = RowSums(model, job.data)
    method = Method(model, unkept=tuple(name for name in model.UNKEPT if name != "parts"))
    stand_in: Quadratic | RowSums
    if _can_pool(model):
        # Pools keep the long tails of a likelihood where events are rare.
        per_cell = max(_POOLS // (len(job.data.curves[0].knots) - 1), 2)
        data = job.data._replace(rows=pooled_rows(job.data.rows, per_cell))
        stand_in = RowSums(model, data)
    else:
        stand_in = _settle(method, job.data, exact, sampling.seeds[:1])
        data = job.data._replace(rows=stand_in)

    def correct(sites: Sites) -> Sites:
        parts = sites.pop("parts")
        flat = np.concatenate(parts)
        log_weights = (exact.at(flat) - stand_in.at(flat)).reshape(parts.shape[:2])
        chosen = resample(log_weights, rng)
        return {name: draws[np.arange(len(draws))[:, None], chosen] for name, draws in sites.items()}

    # The noise's floor is inside the stand-in, so there are no easier stages.
    patient = method._replace(thorough=True)
    return Job(method, data, job.judge, 2 * job.width, (patient, lambda _: []), correct)


@np.errstate(invalid="ignore", over="ignore")
def _settle(method: Method, data: RegressionData, exact: RowSums, seeds: np.ndarray) -> Quadratic:
    """Expand the likelihood about the mean of a short chain on the last expansion, as in Newton's method."""
    centre = exact.start()
    if len(centre) > _MAX_PARTS:
        raise UnevenWeightsError
    height, settled = exact.at(centre[None])[0], 0
    for _ in range(_ROUNDS):
        quadratic = exact.expand(centre)
        pilot = runner.start_chains(method, [data._replace(rows=quadratic)], seeds, _PILOT_WARMUP)
        parts = pilot.run(_PILOT_DRAWS, lambda _: None, [0])[0]["parts"][0]
        spread, step = np.std(exact.at(parts) - quadratic.at(parts)), parts.mean(0) - centre
        # Once a step is no longer than the draws' scatter, more rounds only stir the centre.
        settled += step @ quadratic.curvature @ step < np.sum(np.cov(parts.T) * quadratic.curvature)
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
    raise UnevenWeightsError


def resample(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose among each chain's draws by systematic resampling, which keeps their order."""
    count, weights = log_weights.shape[1], softmax(log_weights, 1)
    heavy_share = weights[count * weights > _HEAVY].sum() / len(weights)
    if not (np.isfinite(weights).all() and heavy_share < _MAX_HEAVY_SHARE):
        raise UnevenWeightsError
    levels = (np.arange(count) + rng.random((len(weights), 1))) / count
    return np.array(
        [np.searchsorted(totals[:-1], own) for totals, own in zip(weights.cumsum(1), levels, strict=True)]
    )
