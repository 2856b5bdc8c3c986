"""The result of `fit`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from constrained_gp.data.columns import Axis, ColumnLike, indexed_like
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.choice import Choice
from constrained_gp.models.families import Location
from constrained_gp.results import bands, plots
from constrained_gp.results.curve import Curve
from constrained_gp.results.posterior import Observed, Posterior
from constrained_gp.results.result import Result, Vectors
from constrained_gp.results.shape_check import ShapeCheck, check_shape

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CurveFit(Curve, Result):
    """A `Curve` with the data that it was fitted to."""

    def __init__(self, posterior: Posterior, observed: Observed, axis: Axis) -> None:
        super().__init__(posterior, 0, axis, observed.predictors.x[0])
        self._observed = observed

    def predict(
        self,
        x: ColumnLike | None = None,
        prob: float = 0.95,
        derivative: int = 0,
        kind: str = "curve",
        *,
        simultaneous: bool = False,
        trials: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        weights: ColumnLike | None = None,
    ) -> pd.DataFrame:
        """Return the posterior `mean` and a band from `lower` to `upper`, one row for each x.

        Args:
            x: Where to predict. The default is the fitted rows. A pandas column keeps its index.
            prob: The band's probability.
            derivative: 0 for the curve, 1 for its slope, 2 for its curvature.
            kind: "curve", or "observation" for a band that holds a new noisy response.
            simultaneous: Whether the band holds the curve at all of x at once, not at each alone.
            trials: Of each new binomial response. The default is 1, or the fitted rows' own.
            exposure: Of each new count, likewise.
            weights: Of each new response. The default is the median weight, or the fitted rows' own.
        """
        points = self._x if x is None else self._axis.read(x)
        given = {"trials": trials, "exposure": exposure, "weights": weights}
        size = self._new_sizes(kind, simultaneous, given, None if x is None else len(points))
        if size is None:
            return indexed_like(self._curve_band(points, prob, derivative, simultaneous), x)
        if derivative:
            raise ValueError('Observations have no derivative. Use kind="curve".')
        if not isinstance(self._posterior.family, Location) or len(np.unique(size)) != 1:
            return indexed_like(self._row_band(Predictors((points,), (None,)), prob, size, False), x)

        def responses(at: np.ndarray) -> np.ndarray:
            return self._posterior.observe(Predictors((at,), (None,)), size[0], 0, True)

        noisy = self._band(responses, points, prob, False, True)
        return indexed_like(noisy.assign(mean=self._curve_band(points, prob, 0, False)["mean"]), x)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates and diagnostics for the curve at five points, the noise and the hyperparameters.

        `intercept` is the curve at the left end, `change` how far it moves over the domain, and
        `sigma` or `dispersion` the root mean square of the noise's size there. Intervals hold `prob`.
        """
        return bands.describe(self._at_five_points() | self._scalars(), prob)

    def check_shape(self) -> ShapeCheck:
        """Test whether the data contradict the shape and the bounds, and say where."""
        return check_shape(self._posterior, self._observed, 0, self._axis)

    def plot(self, ax: "Axes | None" = None, prob: float = 0.95, kind: str = "curve") -> "Axes":
        """Draw the data, the mean and the band, and return the axes.

        Args:
            ax: Where to draw. The default is a new figure.
            prob: The band's probability.
            kind: "curve", or "observation" for a band that holds a new response.
        """
        family, observed = self._posterior.family, self._observed
        grid = self._axis.restore(self._paths.landmarks(400))
        if kind == "observation" and family.is_count:
            # Counts are drawn per unit, for a row of the median size.
            size = np.quantile(observed.sizes(), 0.5, method="lower")
            band = self.predict(grid, prob, kind=kind, **{family.size_name: size}) / size
        else:
            band = self.predict(grid, prob, kind=kind)
        ax = plots.axes_or_new(ax)
        plots.scatter(ax, self._axis.restore(self._x), observed.per_unit(family), label="data")
        plots.line_in_band(ax, grid, band, "posterior mean", f"{100 * prob:g}% {kind} band")
        plots.label(ax, self._axis.name, observed.mean_name(family), legend=True)
        return ax

    def __repr__(self) -> str:
        curve = f"{self._observed.y.name!r} {self.shape} in {self._axis.name!r}"
        return f"<CurveFit: {curve}, {self.prior} prior, {self._extent()}>"

    def _scalars(self) -> dict[str, np.ndarray]:
        start, end = self._ends()
        own = {"intercept": start, "change": end - start}
        return own | self._posterior.noise_parameters() | self._posterior.hyperparameters(0)

    def _vectors(self) -> Vectors:
        # Few enough that ArviZ's plots show every variable.
        points = self._paths.landmarks(11)
        labels = points if self._axis.origin is None else self._axis.labels(points)
        return {"curve": ("x", labels, self._at(points))}

    def _to_record(self) -> dict:
        return super()._to_record() | {"kind": "curve", "axis": self._axis.to_record()}

    @staticmethod
    def _from_record(record: dict, custom: Sequence[Choice]) -> "CurveFit":
        axis = Axis.from_record(record["axis"])
        return CurveFit(Posterior.from_record(record, custom), Observed.from_record(record), axis)
