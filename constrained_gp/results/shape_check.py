"""Whether the data contradict a shape: a posterior predictive check for runs of residuals."""

from typing import Any, NamedTuple

import numpy as np

from constrained_gp.columns import Axis
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.result import Observed

_NUM_DRAWS, _NUM_BINS, _ROWS_AT_ONCE = 400, 64, 2048


class ShapeCheck(NamedTuple):
    """`p_value` is the share of replicated data sets with as strong a run of residuals, anywhere."""

    p_value: float
    start: Any  # the stretch of x with the strongest run
    end: Any

    @property
    def contradicted(self) -> bool:
        return self.p_value < 0.01


def check_shape(posterior: Posterior, observed: Observed, index: int, axis: Axis) -> ShapeCheck:
    """Scan all stretches of one curve's x for responses that lie on one side of the fit."""
    applies = observed.predictors.applies[index]
    rows = np.arange(len(observed.y.values)) if applies is None else np.flatnonzero(applies)
    x = observed.predictors.x[index][rows]
    edges = np.unique(
        np.quantile(x, np.arange(_NUM_BINS) / _NUM_BINS, method="lower")
        if len(np.unique(x)) > _NUM_BINS
        else x
    )
    bins = np.searchsorted(edges, x, "right") - 1
    thinned = posterior.thinned(_NUM_DRAWS)

    # For the data, a replicate, and the square of a second replicate: each bin's sum of scores.
    sums = np.zeros((3, np.prod(thinned.shape), len(edges)))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        predictors, size = observed.predictors.take(rows[part]), observed.sizes()[rows[part]]
        law, rng = thinned.law(predictors, size), np.random.default_rng(first)
        responses = (
            observed.y.values[rows[part]],
            *(posterior.family.draw(rng, law, False) for _ in range(2)),
        )
        scores = np.stack([posterior.family.residual(y, law) for y in responses])
        scores[2] **= 2
        sums += scores.reshape(*sums.shape[:2], -1) @ (bins[part, None] == np.arange(len(edges))).astype(
            float
        )

    starts, ends = np.triu_indices(len(edges) + 1, 1)
    totals = np.pad(np.cumsum(sums, -1), ((0, 0), (0, 0), (1, 0)))
    found, replicated, squares = totals[..., ends] - totals[..., starts]
    # The 1 keeps stretches that expect almost no events from dominating.
    spread = np.sqrt(squares.mean(0) + 1)
    strongest = np.abs(found.mean(0) / spread).argmax()
    chosen = x[(bins >= starts[strongest]) & (bins < ends[strongest])]
    p_value = np.mean(np.abs(replicated / spread).max(1) >= np.abs(found / spread).max(1))
    return ShapeCheck(float(p_value), axis.restore(float(chosen.min())), axis.restore(float(chosen.max())))
