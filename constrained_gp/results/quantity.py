"""The posterior of a place on the x axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from constrained_gp import checks
from constrained_gp.columns import Axis


@dataclass(frozen=True, eq=False, repr=False)
class Quantity:
    """A place on the x axis, such as an ED50, in the type and units of x.

    A draw may have no such place on the domain. `mean`, `median` and `interval` describe those that do.
    """

    name: str
    _values: np.ndarray
    _axis: Axis

    @property
    def draws(self) -> np.ndarray:
        """An array (chain, draw), with NaN (or NaT) where a draw has no such place."""
        return np.array(self._axis.restore(self._values.ravel())).reshape(self._values.shape)

    @property
    def share(self) -> float:
        """The share of draws that have such a place."""
        return float(np.mean(~np.isnan(self._values)))

    @property
    def mean(self) -> Any:
        return self._axis.restore(float(np.nanmean(self._values)) if self.share else np.nan)

    @property
    def median(self) -> Any:
        return self._quantile(0.5)

    def interval(self, prob: float = 0.95) -> tuple[Any, Any]:
        """Return the central credible interval."""
        checks.check_probability("prob", prob)
        return self._quantile((1 - prob) / 2), self._quantile((1 + prob) / 2)

    def lower_limit(self, prob: float = 0.95) -> Any:
        """Return the one-sided lower limit, such as a BMDL. Draws with no place count as past the domain."""
        checks.check_probability("prob", prob)
        return (
            self._quantile((1 - prob) / self.share) if self.share > 1 - prob else self._axis.restore(np.nan)
        )

    def summary(self, prob: float = 0.95) -> pd.Series:
        """Return `mean`, `median`, `lower`, `upper` and `share`."""
        values = [self.mean, self.median, *self.interval(prob), self.share]
        return pd.Series(values, ["mean", "median", "lower", "upper", "share"], name=self.name)

    def __repr__(self) -> str:
        if not self.share:
            return f"<{self.name}: in no draw>"
        middle, low, high = map(self._axis.show, np.nanquantile(self._values, [0.5, 0.025, 0.975]))
        reached = "" if self.share == 1 else f", in {self.share:.1%} of draws"
        return f"<{self.name}: {middle}, 95% from {low} to {high}{reached}>"

    def _quantile(self, level: float) -> Any:
        return self._axis.restore(float(np.nanquantile(self._values, level)) if self.share else np.nan)
