"""What a search is given, and what it finds."""

from typing import NamedTuple

import numpy as np

from constrained_gp.inference.library.packed import Table
from constrained_gp.inference.library.shares import evenly
from constrained_gp.inference.library.weights import Proposals, Sums
from constrained_gp.models.links import Scale
from constrained_gp.models.regression import RegressionData
from constrained_gp.numerics import spline


class Group(NamedTuple):
    number: int
    data: RegressionData
    sums: Sums
    design: spline.Design  # of the distinct x
    scale: Scale
    noise_unit: float  # a standardised noise of 1, at a weight of 1 in the user's units

    @property
    def knots(self) -> np.ndarray:
        return self.data.constants[0].knots

    @property
    def key(self) -> bytes:
        """Groups with equal keys see the entries alike."""
        return np.concatenate([self.knots, *self.design]).tobytes()


class Sample(NamedTuple):
    """Weighted draws, in the order of their entries."""

    table: Table
    index: np.ndarray  # type: ignore[assignment]
    proposals: Proposals[np.ndarray]
    weights: np.ndarray  # which sum to 1
    inherited: float  # what moved entries' common ancestry adds to the reciprocal of the effective size

    def site(self, name: str) -> np.ndarray:
        return self.table.layout.split(self.table.entries)[name][self.index]

    def under(self, log_prior: np.ndarray) -> "Sample":
        logs = np.fmax(self.proposals.log_weight + log_prior, -1e300)
        return self._replace(weights=(shares := np.exp(logs - logs.max())) / shares.sum())

    def resampled(self, count: int) -> np.ndarray:
        """Return the places of draws of equal weight. Related ones adjoin, so that diagnostics see them."""
        running = np.cumsum(self.weights)
        return running.searchsorted(evenly(running[-1], count, 0.5))

    def ess(self, count: int) -> float:
        """The effective size of those, as if draws that share an entry were copies."""
        copies = np.unique(self.index[self.resampled(count)], return_counts=True)[1] / count
        return float(1 / (copies @ copies + self.inherited))
