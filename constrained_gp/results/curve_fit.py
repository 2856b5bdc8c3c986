"""The result of `fit`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from constrained_gp import checks
from constrained_gp.columns import Column, read_column
from constrained_gp.results import bands, export, plots
from constrained_gp.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CurveFit:
    """A fitted curve. Everything that it returns is in the units of the data."""

    shape: str
    prior: str
    _x: Column
    _y: Column
    _posterior: Posterior

    @property
    def knots(self) -> np.ndarray:
        """The knots, from one end of the domain to the other."""
        return self._posterior.knots.copy()

    def draws(self, x: Any, derivative: int = 0) -> np.ndarray:
        """Return draws of the curve, or of a derivative, as an array (chain, draw, len(x)).

        Past the domain each draw goes on straight, at the slope that it ends with.
        """
        derivative = checks.check_count("derivative", derivative, 0, 2)
        return self._posterior.curve(read_column(x, "x").values, derivative)

    def predict(
        self, x: Any = None, prob: float = 0.95, derivative: int = 0, kind: str = "curve"
    ) -> pd.DataFrame:
        """Return the posterior `mean` and a pointwise band from `lower` to `upper`, one row for each x.

        Args:
            x: Where to predict. The default is the fitted rows. A pandas column keeps its index.
            prob: The band's probability.
            derivative: 0 for the curve, 1 for its slope, 2 for its curvature.
            kind: "curve", or "observation" for a band that holds a new noisy response.
        """
        checks.check_choice("kind", kind, ("curve", "observation"))
        derivative = checks.check_count("derivative", derivative, 0, 2)
        if derivative and kind == "observation":
            raise ValueError('Observations have no derivative. Use kind="curve".')
        points = self._x.values if x is None else read_column(x, "x").values
        posterior = self._posterior
        chains, count = posterior.shape
        table = bands.band(lambda at: posterior.curve(at, derivative), points, chains * count, prob)
        if kind == "observation":
            # Every x gets the same evenly spread noise, so the band is smooth and repeatable.
            levels = (np.random.default_rng(0).permutation(chains * count) + 0.5) / (chains * count)
            levels = levels.reshape(chains, count, 1)
            noisy = bands.band(lambda at: posterior.observe(at, levels), points, chains * count, prob)
            table[["lower", "upper"]] = noisy[["lower", "upper"]]
        return table.set_axis(x.index) if isinstance(x, pd.Series | pd.DataFrame) else table

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates and diagnostics for the curve at five points, the noise and the hyperparameters.

        `intercept` is the curve at the left end, `change` how far it moves over the domain, and
        `sigma` the root mean square of the noise's scale there.
        """
        points = self._posterior.landmarks(5)
        digits = next(
            count for count in range(4, 18) if len({f"{x:.{count}g}" for x in points}) == len(points)
        )
        values = np.moveaxis(self._posterior.curve(points), -1, 0)
        curve = {f"curve({x:.{digits}g})": draws for x, draws in zip(points, values, strict=True)}
        return bands.describe(curve | self._posterior.parameters(), prob)

    def plot(self, ax: "Axes | None" = None, prob: float = 0.95, kind: str = "curve") -> "Axes":
        """Draw the data, the mean and the band, on new axes unless `ax` is given. Returns the axes."""
        grid = self._posterior.landmarks(400)
        return plots.plot_band(
            ax, self._x, self._y, grid, self.predict(grid, prob, kind=kind), f"{100 * prob:g}% {kind} band"
        )

    def to_arviz(self, pointwise: bool = True) -> Any:
        """Return the fit as ArviZ holds it: `InferenceData` for ArviZ 0.x, a `DataTree` for 1.x.

        Args:
            pointwise: Whether to include the log likelihood and the posterior predictive draws,
                which `loo` and predictive checks need. Each takes 8 bytes per row and draw.
        """
        return export.to_arviz(export.groups(self._posterior, self._x, self._y, pointwise))

    def __repr__(self) -> str:
        chains, count = self._posterior.shape
        return (
            f"<CurveFit: {self._y.name!r} {self.shape} in {self._x.name!r}, {len(self._x.values):,} rows, "
            f"{self.prior} prior, {chains} chains of {count:,} draws>"
        )
