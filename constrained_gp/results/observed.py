"""The rows that a fit was given."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from constrained_gp.data.columns import Axis, Column
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.families import Family


class Observed(NamedTuple):
    """The fitted rows, in the user's order."""

    predictors: Predictors
    y: Column
    size: np.ndarray | None  # trials, exposure or weights; n for summaries; 1 / se**2 for known errors
    sd: np.ndarray | None = None  # if each row is the mean of several readings
    sides: np.ndarray | None = None  # -1 if the reading is below y, 1 if above, and 0 if it is y
    previous: np.ndarray | None = None  # the row whose noise each one follows, or -1

    def sizes(self) -> np.ndarray:
        return np.ones_like(self.y.values) if self.size is None else self.size

    def per_unit(self, family: Family) -> np.ndarray:
        """The responses on the scale of their mean."""
        return self.y.values / self.sizes() if family.is_count else self.y.values

    def mean_name(self, family: Family) -> str:
        """What `per_unit` is called."""
        unit = {"trials": " per trial", "exposure": " per unit of exposure"}.get(family.size_name, "")
        return self.y.name + ("" if self.size is None else unit)

    def sources(self) -> np.ndarray:
        """For each of `readings`, the row that it comes from."""
        return np.arange(len(self.y.values)).repeat(1 if self.sd is None else self.sizes().astype(int))

    def readings(self) -> "Observed":
        """Replace summaries by readings with those means and sds. A normal likelihood sees no more."""
        if self.sd is None:
            return self
        rows, n = self.sources(), self.sizes()
        scores = ndtri((np.arange(len(rows)) - (np.cumsum(n) - n)[rows] + 0.5) / n[rows])
        unit = self.sd * np.sqrt((n - 1) / np.maximum(np.bincount(rows, scores**2), 1e-9))
        y = self.y._replace(values=self.y.values[rows] + unit[rows] * scores)
        return Observed(self.predictors.take(rows), y, None)

    def to_record(self) -> dict:
        own = {name: getattr(self, name) for name in self._fields[2:]}
        return {
            "predictors": self.predictors[:4],
            "members": self.predictors.members,
            "y": [self.y.name, self.y.values],
        } | own

    @staticmethod
    def from_record(record: dict) -> "Observed":
        (x, applies, linear, groups), (name, y) = record["predictors"], record["y"]
        predictors = Predictors(
            tuple(x), tuple(applies), linear, tuple(groups), (), tuple(record.get("members", ()))
        )
        return Observed(predictors, Column(Axis(name), y), *map(record.get, Observed._fields[2:]))
