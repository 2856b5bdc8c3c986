"""The posterior of one curve, and the questions that it answers."""

import math
import numbers
from typing import Any

import numpy as np
import pandas as pd

from constrained_gp import checks
from constrained_gp.columns import Axis, indexed_like
from constrained_gp.models.families import draw_levels
from constrained_gp.models.links import IDENTITY, LOGIT
from constrained_gp.results import bands
from constrained_gp.results.pieces import Pieces
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.quantity import Quantity

# At more distinct points of the domain than this, a band is interpolated from this many.
_FINEST = 2**14 + 1


class Curve:
    """The mean of the response as a function of one x, in the units of the data.

    Under a link that mean is a probability, a rate per unit of exposure, or a gamma mean. Questions
    are answered on the domain.
    """

    def __init__(self, posterior: Posterior, index: int, axis: Axis, offset: Any = 0.0) -> None:
        self._posterior, self._paths = posterior, posterior.curves[index]
        self._axis, self._offset = axis, offset

    @property
    def shape(self) -> str:
        return self._paths.shape.name

    @property
    def prior(self) -> str:
        return self._paths.prior

    @property
    def knots(self) -> Any:
        """The knots, from one end of the domain to the other."""
        return self._axis.restore(self._paths.knots.copy())

    def draws(self, x: Any, derivative: int = 0) -> np.ndarray:
        """Return draws of the curve, or of a derivative, as an array (chain, draw, len(x))."""
        derivative = checks.check_count("derivative", derivative, 0, 2)
        advice = "Ask for fewer points at a time, or use predict()."
        return bands.all_draws(
            lambda at: self._at(at, derivative), self._axis.read(x), self._posterior.shape, advice
        )

    def predict(
        self, x: Any, prob: float = 0.95, derivative: int = 0, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return the posterior `mean` and a band from `lower` to `upper`, one row for each x."""
        return indexed_like(self._curve_band(self._axis.read(x), prob, derivative, simultaneous), x)

    def difference(
        self, other: "Curve", x: Any, prob: float = 0.95, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return a band for this curve less `other`, one row for each x.

        Curves of one fit are compared draw by draw, and curves of different fits as independent.
        """
        here, there = self._axis.read(x), other._axis.read(x)
        count, pairs = math.prod(self._posterior.shape), np.arange(math.prod(other._posterior.shape))
        if other._posterior is not self._posterior:
            # Fits with the same seed have correlated draws.
            pairs = np.resize(np.random.default_rng(0).permutation(pairs), count)

        def draws_at(rows: np.ndarray) -> np.ndarray:
            return (
                self._at(here[rows]).reshape(count, -1) - other._at(there[rows]).reshape(-1, len(rows))[pairs]
            )

        return indexed_like(bands.band(draws_at, np.arange(len(here)), count, prob, simultaneous), x)

    def crossing(self, level: float) -> Quantity:
        """Return the first x at which the curve reaches `level`."""
        return self._reaching(f"crossing({_finite('level', level):g})", level)

    def effective_dose(self, percent: float = 50, levels: tuple[float, float] | None = None) -> Quantity:
        """Return the first x at which the curve has gone `percent` of the way from its start to its end.

        Args:
            percent: 50 for the ED50, 10 for the ED10.
            levels: The responses at 0% and at 100%. The default is each draw's own two ends.
        """
        if not 0 < _finite("percent", percent) < 100:
            raise ValueError(f"percent must lie between 0 and 100, such as 50, got {percent!r}.")
        if levels is not None and (np.shape(levels) != (2,) or levels[0] == levels[1]):
            raise ValueError(f"levels must be two different responses, at 0% and at 100%, got {levels!r}.")
        start, end = self._ends() if levels is None else (_finite("levels", level) for level in levels)
        level = np.where(start == end, np.nan, start + (end - start) * percent / 100)
        return self._reaching(f"ED{percent:g}", level)

    def benchmark_dose(self, response: float = 0.1, kind: str | None = None) -> Quantity:
        """Return the first x at which the curve has moved from its start by a benchmark response.

        The result's `lower_limit()` is the BMDL.

        Args:
            response: The size of the move, in the direction in which the curve goes.
            kind: "extra" for a share of the way to a probability of 1 or 0, which is the default for
                probabilities; "relative" for a share of the starting value, the default otherwise;
                or "added" for the response's own units.
        """
        is_risk = self._posterior.family.link is LOGIT
        kind = kind or ("extra" if is_risk else "relative")
        checks.check_choice("kind", kind, ("extra", "relative", "added")[not is_risk :])
        if not _finite("response", response) > 0:
            raise ValueError(f"response must be positive, got {response!r}.")
        start, end = self._ends()
        direction = self._paths.shape.direction or (1 if np.median(end - start) >= 0 else -1)
        unit = {"extra": 1 - start if direction > 0 else start, "relative": np.abs(start), "added": 1}[kind]
        return self._reaching(f"BMD({response:g} {kind})", start + direction * response * unit)

    def onset(self, tolerance: float | None = None) -> Quantity:
        """Return where the curve starts to rise or fall: the first x that is `tolerance` from its start.

        No data can tell a very gentle start from none. So by default the tolerance is unknown: uniform
        from zero to the greatest width of the 95% band for the change, over the change's first quarter.
        """
        return Quantity("onset", self._departure(self._pieces(), tolerance), self._axis)

    def plateau(self, tolerance: float | None = None) -> Quantity:
        """Return where the curve levels off: `onset`, seen from the right."""
        return Quantity("plateau", -self._departure(self._pieces().mirrored(), tolerance), self._axis)

    def peak(self) -> Quantity:
        """Return the place of the maximum, or of the minimum for a valley or a convex curve."""
        shape = self._paths.shape
        is_low = shape.turn < 0 or shape.bend > 0
        return Quantity(
            "minimum" if is_low else "peak", self._pieces().times(-1 if is_low else 1).peak(), self._axis
        )

    def probability_flat(self, start: Any, end: Any, tolerance: float) -> float:
        """Return the probability that the curve changes by at most `tolerance` from x = `start` to `end`."""
        (low, high), knots = self._axis.read([start, end], "The interval"), self._paths.knots
        if not knots[0] <= low < high <= knots[-1]:
            raise ValueError(
                f"The interval must run upwards, within {self._domain()}, got {start!r} to {end!r}."
            )
        if not _finite("tolerance", tolerance) >= 0:
            raise ValueError(f"tolerance must not be negative, got {tolerance!r}.")
        pieces = self._pieces(np.unique(np.clip(knots, low, high)))
        top, bottom = (
            self._posterior.restore(sign * pieces.times(sign).tops()[1].max(-1)) for sign in (1, -1)
        )
        return float(np.mean(top - bottom <= tolerance))

    def __repr__(self) -> str:
        return f"<Curve: {self.shape} in {self._axis.name!r}, on {self._domain()}>"

    def _domain(self) -> str:
        return " to ".join(map(self._axis.show, self._paths.knots[[0, -1]]))

    def _at(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        link, spread = self._posterior.family.link, self._posterior.scale.spread
        if derivative and link is IDENTITY:
            return spread * self._paths.at(x, derivative)
        mean = self._posterior.restore(self._paths.at(x) + self._offset)
        if not derivative:
            return mean
        (first, second), slope = link.derivatives(mean), spread * self._paths.at(x, 1)
        return first * slope if derivative == 1 else second * slope**2 + first * spread * self._paths.at(x, 2)

    def _curve_band(self, x: np.ndarray, prob: float, derivative: int, simultaneous: bool) -> pd.DataFrame:
        derivative = checks.check_count("derivative", derivative, 0, 2)
        return self._band(
            lambda at: self._at(at, derivative), x, prob, simultaneous, continuous=derivative < 2
        )

    def _band(
        self,
        draws_at: bands.DrawsAt,
        x: np.ndarray,
        prob: float,
        simultaneous: bool = False,
        continuous: bool = True,
    ) -> pd.DataFrame:
        points, (low, high) = np.unique(x), self._paths.knots[[0, -1]]
        inside = points[(points >= low) & (points <= high)]
        if continuous and len(inside) > _FINEST:
            grid = np.clip(self._paths.landmarks(_FINEST), inside[0], inside[-1])
            points = np.union1d(grid, points[(points < low) | (points > high)])
        table = bands.band(draws_at, points, math.prod(self._posterior.shape), prob, simultaneous)
        return pd.DataFrame({name: np.interp(x, points, table[name]) for name in table}) if len(x) else table

    def _ends(self) -> np.ndarray:
        return np.moveaxis(self._at(self._paths.knots[[0, -1]]), -1, 0)

    def _pieces(self, x: np.ndarray | None = None) -> Pieces:
        x = self._paths.knots if x is None else x
        return Pieces(x, self._paths.at(x) + self._offset, self._paths.at(x, 1))

    def _departure(self, pieces: Pieces, tolerance: Any) -> np.ndarray:
        posterior, means = self._posterior, self._posterior.restore(pieces.values)
        if tolerance is None:
            change = means - means[..., :1]
            typical = np.abs(change.mean((0, 1)))
            early = change[..., : np.argmax(typical >= typical.max() / 4) + 1]
            width = np.ptp(np.quantile(early, [0.025, 0.975], (0, 1)), 0).max()
            shares = draw_levels(np.random.default_rng(0), posterior.shape, common=True)[..., 0]
            tolerance = np.maximum(width * shares, 1e-9 * np.ptp(means)) if np.ptp(means) else np.nan
        elif not _finite("tolerance", tolerance) > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance!r}.")
        return np.fmin(
            *(pieces.crossing(posterior.standardise(means[..., 0] + sign * tolerance)) for sign in (1, -1))
        )

    def _reaching(self, name: str, level: Any) -> Quantity:
        return Quantity(name, self._pieces().crossing(self._posterior.standardise(level)), self._axis)


def _finite(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    return float(value)
