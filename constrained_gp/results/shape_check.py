"""Whether the data contradict a shape: a posterior predictive check for runs of residuals."""

from typing import NamedTuple

import numpy as np

from constrained_gp.data.columns import Axis, Place
from constrained_gp.numerics.arrays import Tensor, bin_starts, run_starts
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior

_NUM_DRAWS, _NUM_BINS = 400, 64
# Every draw is compared with about this many rows. Past that, only the mean is compared with all.
_NUM_ROWS = 1024


class ShapeCheck(NamedTuple):
    """`p_value` is the share of replicated data sets with as strong a run of residuals, anywhere."""

    p_value: float
    start: Place  # the stretch of x with the strongest run
    end: Place

    @property
    def contradicted(self) -> bool:
        return self.p_value < 0.01


def check_shape(posterior: Posterior, observed: Observed, index: int, axis: Axis) -> ShapeCheck:
    """Scan all stretches of one curve's x for responses that lie on one side of the fit."""
    rows = observed.predictors.rows_of(index)
    rows = rows[np.argsort(observed.predictors.x[index][rows])]
    x = observed.predictors.x[index][rows]
    if len(firsts := run_starts(x)) > _NUM_BINS:
        firsts = bin_starts(x, _NUM_BINS)
    sizes, rng = np.diff(firsts, append=len(x)), np.random.default_rng(0)
    counts = sizes if len(x) <= _NUM_ROWS else np.minimum(sizes, _NUM_ROWS // len(firsts))
    bins = zip(firsts, sizes, counts, strict=True)
    sample = np.concatenate([first + rng.choice(size, count, False) for first, size, count in bins])

    def binned(scores: Tensor) -> np.ndarray:
        return np.add.reduceat(scores.reshape(-1, len(sample)), np.cumsum(counts) - counts, -1)

    family, y, share = posterior.family, posterior.completed(observed).y.values[rows], counts / sizes
    predictors, size = observed.predictors.take(rows), observed.sizes()[rows]
    central = family.residual(y, posterior.averaged().law(predictors, size))[0, 0]
    law = posterior.thinned(_NUM_DRAWS).law(predictors.take(sample), size[sample])
    # Where all readings are censored, draws differ widely, so each imputes its own.
    sides = None if observed.sides is None else observed.sides[rows[sample]]
    readings = posterior.imputed(observed.y.values[rows[sample]], sides, law)
    replicate = family.residual(family.draw(rng, law, False), law)
    # Each bin's sum of scores: for the data, a replicate, and its squares.
    sums = (
        np.add.reduceat(central, firsts) + binned(family.residual(readings, law) - central[sample]) / share,
        binned(replicate) / np.sqrt(share),
        binned(replicate**2) / share,
    )

    starts, ends = np.triu_indices(len(firsts) + 1, 1)
    found, replicated, squares = np.pad(np.cumsum(sums, -1), ((0, 0), (0, 0), (1, 0)))
    # The 1 keeps stretches that expect almost no events from dominating.
    spread = np.sqrt(squares.mean(0)[ends] - squares.mean(0)[starts] + 1)
    found, replicated = ((totals[:, ends] - totals[:, starts]) / spread for totals in (found, replicated))
    strongest, edges = np.abs(found.mean(0)).argmax(), np.append(firsts, len(x))
    # The replicates are independent, and sums of dependent noise are larger.
    rho = max(posterior.correlation(), 0)
    p_value = np.mean(np.abs(replicated).max(1) * np.sqrt((1 + rho) / (1 - rho)) >= np.abs(found).max(1))
    low, high = x[edges[starts[strongest]]], x[edges[ends[strongest]] - 1]
    return ShapeCheck(float(p_value), axis.restore(float(low)), axis.restore(float(high)))
