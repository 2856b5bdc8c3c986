"""The result of `fit`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, ColumnLike, indexed_like
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.choice import Choice
from constrained_gp.models.families import Location
from constrained_gp.results import bands, curve_plot, plots
from constrained_gp.results.curve import Curve
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior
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
        return indexed_like(self._observation_band(points, prob, size), x)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates and diagnostics for the curve at five points, the noise and the hyperparameters.

        `intercept` is the curve at the left end, `change` how far it moves over the domain, and
        `sigma` or `dispersion` the noise of a typical row. If that varies, its least and greatest follow.
        Intervals hold `prob`.
        """
        return bands.describe(self._at_five_points() | self._scalars(extremes=True), prob)

    def check_shape(self) -> ShapeCheck:
        """Test whether the data contradict the shape and the bounds, and say where."""
        return check_shape(self._posterior, self._observed, 0, self._axis)

    def plot(
        self,
        ax: "Axes | None" = None,
        prob: float = 0.95,
        kind: str = "curve",
        *,
        xscale: str | None = None,
        label: str | None = None,
        color: Any = None,
        mark: curve_plot.Marks = (),
    ) -> "Axes":
        """Draw the data, the mean and the band, and return the axes.

        Args:
            ax: Where to draw. The default is a new figure.
            prob: The probability of the band, of error bars and of marks.
            kind: "curve", or "observation" for a band that holds a new response.
            xscale: "linear" or "log", which keeps a place for dose 0. By default the doses' spacing decides.
            label: The curve's one entry in the legend. Its points then take its colour.
            color: Of the curve and its points.
            mark: Places to draw on the curve, such as an ED50; or functions of the fit that return them.
        """
        family, observed, ax = self._posterior.family, self._observed, plots.axes_or_new(ax)
        curve_plot.set_scale(ax, self._axis, np.append(self._x, self._paths.knots[0]), xscale)
        grid, is_alone = curve_plot.grid(ax, self._paths.landmarks(400)), label is None
        names = ("posterior mean", f"{100 * prob:g}% {kind} band") if is_alone else (str(label),)
        own = curve_plot.band(ax, self._axis, grid, self._plotted_band(grid, prob, kind), *names, color=color)
        style = ("0.4" if is_alone and color is None else own, "data" if is_alone else None)
        curve_plot.rows(ax, self, observed, np.arange(len(self._x)), observed.per_unit(family), prob, *style)
        curve_plot.marks(ax, self, mark, prob, own, is_alone)
        plots.label(ax, self._axis.name, observed.mean_name(family), legend=True)
        return ax

    def __repr__(self) -> str:
        curve = f"{self._observed.y.name!r} {self.shape} in {self._axis.name!r}"
        return f"<CurveFit: {curve}, {self.prior} prior, {self._extent()}>"

    def _observation_band(self, x: np.ndarray, prob: float, size: np.ndarray) -> pd.DataFrame:
        if not isinstance(self._posterior.family, Location) or len(np.unique(size)) != 1:
            return self._row_band(Predictors((x,), (None,)), prob, size, False)

        def responses(at: np.ndarray) -> np.ndarray:
            return self._posterior.observe(Predictors((at,), (None,)), size[0], 0, True)

        noisy = self._band(responses, x, prob, False, True)
        return noisy.assign(mean=self._curve_band(x, prob, 0, False)["mean"])

    def _plotted_band(self, x: np.ndarray, prob: float, kind: str) -> pd.DataFrame:
        checks.check_choice("kind", kind, ("curve", "observation"))
        table, knots = self._curve_band(x, prob, 0, False), self._paths.knots
        if kind == "curve":
            return table
        # Counts are drawn per unit, for a row of the median size.
        is_count = self._posterior.family.is_count
        size = (
            np.quantile(self._observed.sizes(), 0.5, method="lower")
            if is_count
            else self._posterior.unit_size
        )
        if self._posterior.model.varying_noise:
            # The noise steps from cell to cell, so the band's reach is joined between their middles.
            at = (knots[1:] + knots[:-1]) / 2
            noisy = self._observation_band(at, prob, np.full(len(at), size)) / (size if is_count else 1)
            reach = {end: np.interp(x, at, noisy[end] - noisy["mean"]) for end in ("lower", "upper")}
            return table.assign(**{end: table["mean"] + own for end, own in reach.items()})
        return self._observation_band(x, prob, np.full(len(x), size)) / (size if is_count else 1)

    def _scalars(self, extremes: bool = False) -> dict[str, np.ndarray]:
        start, end = self._ends()
        own = {"intercept": start, "change": end - start}
        return (
            own
            | self._posterior.noise_parameters(self._observed.predictors, extremes)
            | self._posterior.hyperparameters(0)
        )

    def _vectors(self) -> Vectors:
        # Few enough that ArviZ's plots show every variable.
        points = self._paths.landmarks(11)
        if self._axis.kind != "numbers":
            points = np.unique(points.round()) if self._axis.levels else points
            return {"curve": ("x", self._axis.labels(points), self._at(points))}
        # Each is rounded to a hundredth of its gap, or finer, so that labels are short.
        digits = 2 - np.floor(np.log10(np.gradient(points))).astype(int)
        labels = np.array(list(map(round, points.tolist(), digits.tolist())))
        return {"curve": ("x", labels, self._at(np.clip(labels, points[0], points[-1])))}

    def _to_record(self) -> dict:
        return super()._to_record() | {"kind": "curve", "axis": self._axis.to_record()}

    @staticmethod
    def _from_record(record: dict, custom: Sequence[Choice]) -> "CurveFit":
        axis = Axis.from_record(record["axis"])
        return CurveFit(Posterior.from_record(record, custom), Observed.from_record(record), axis)
