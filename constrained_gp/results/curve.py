"""The posterior of one curve, and the questions that it answers."""

import math
import warnings

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, ColumnLike, Place, indexed_like
from constrained_gp.models.families import draw_uniforms
from constrained_gp.models.links import IDENTITY
from constrained_gp.results import bands, doses
from constrained_gp.results.piecewise import PiecewiseQuadratic
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.quantity import Quantity

# At more distinct points of the domain than this, a band is interpolated from this many.
_FINEST = 2**14 + 1


class Curve:
    """The mean of the response as a function of one x, in the units of the data.

    Under a link that mean is a probability, a rate per unit of exposure, or a gamma mean. Questions
    are answered on the domain.
    """

    def __init__(
        self, posterior: Posterior, index: int, axis: Axis, x: np.ndarray, offset: np.ndarray | float = 0.0
    ) -> None:
        self._posterior, self._paths = posterior, posterior.curves[index]
        self._axis, self._x, self._offset = axis, x, offset

    @property
    def shape(self) -> str:
        return self._paths.shape.name

    @property
    def prior(self) -> str:
        return self._paths.prior.name

    @property
    def link(self) -> str:
        """The scale on which the prior was smooth."""
        if "gains" in self._paths.sites:
            return "learnt" if "steepness" in self._paths.sites else "hazard"
        return self._posterior.family.link.name

    @property
    def knots(self) -> np.ndarray | pd.Index:
        """The knots, from one end of the domain to the other."""
        return self._axis.restore(self._paths.knots.copy())

    def draws(self, x: ColumnLike, derivative: int = 0) -> np.ndarray:
        """Return draws of the curve at x, or of its `derivative` 1 or 2, as (chain, draw, len(x))."""
        derivative, points = checks.check_count("derivative", derivative, 0, 2), self._axis.read(x)
        advice = "Ask for fewer points at a time, or use predict()."
        return bands.all_draws(lambda at: self._at(at, derivative), points, self._posterior.shape, advice)

    def predict(
        self, x: ColumnLike, prob: float = 0.95, derivative: int = 0, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return a `mean` and a band, one row for each x. The arguments are those of `CurveFit.predict`."""
        return indexed_like(self._curve_band(self._axis.read(x), prob, derivative, simultaneous), x)

    def difference(
        self, other: "Curve", x: ColumnLike, prob: float = 0.95, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return a band for this curve less `other`. `x`, `prob` and `simultaneous` are as for `predict`.

        Curves of one fit are compared draw by draw, and curves of different fits as independent.
        """
        here, there = self._axis.read(x), other._axis.read(x)
        count, pairs = math.prod(self._posterior.shape), np.arange(math.prod(other._posterior.shape))
        if other._posterior is not self._posterior:
            # Fits with the same seed have correlated draws.
            pairs = np.resize(np.random.default_rng(0).permutation(pairs), count)

        def draws_at(rows: np.ndarray) -> np.ndarray:
            theirs = other._at(there[rows]).reshape(-1, len(rows))
            return self._at(here[rows]).reshape(count, -1) - theirs[pairs]

        return indexed_like(bands.band(draws_at, np.arange(len(here)), count, prob, simultaneous), x)

    def crossing(self, level: float) -> Quantity:
        """Return the first x at which the curve reaches `level`."""
        return self._quantity(f"crossing({checks.check_number('level', level):g})", self._reaching(level))

    def effective_dose(
        self, percent: float = 50, levels: tuple[float, float] | None = None, *, baseline: Place | None = None
    ) -> Quantity:
        """Return the first x at which the curve shows `percent` of the full effect.

        For a probability the full effect takes it to 1, or to 0 if it falls, so an ED50 is at 50% extra risk.
        Otherwise it is the curve's own change, and there is no such dose unless the data show a change.

        Args:
            percent: 50 for the ED50, 10 for the ED10.
            levels: The responses at 0% and at 100%, in place of those above.
            baseline: The x of no effect. The default is the left end, which for a probability must be dose 0.

        Warns:
            DataWarning: If the curve is still steep at an end that stands for no effect or the full one.
        """
        if not 0 < checks.check_number("percent", percent) < 100:
            raise ValueError(f"percent must lie between 0 and 100, such as 50, got {percent!r}.")
        name, share = f"ED{percent:g}", percent / 100
        if levels is not None:
            if np.shape(levels) != (2,) or levels[0] == levels[1]:
                raise ValueError(f"levels must be two different responses, at 0% and 100%, got {levels!r}.")
            if baseline is not None:
                raise ValueError("levels and baseline both fix the response at 0%. Pass only one of the two.")
            first, last = (checks.check_number("levels", level) for level in levels)
            places = self._reaching(first + share * (last - first))
            return self._quantity(f"{name} ({first:.4g} to {last:.4g})", places)
        if self._posterior.family.link.is_probability:
            return self._moved(name, share, "extra", baseline)

        origin = self._origin(baseline)
        ends = np.array([origin, self._paths.knots[-1]])
        start, end = np.moveaxis(self._at(ends), -1, 0)
        if not doses.shows_effect(end - start):
            return self._quantity(name, np.full(start.shape, np.inf), "the data show no effect")
        for message in doses.cut_short(self._at, self._x, ends, self._axis, baseline is None):
            warnings.warn(message, checks.DataWarning, stacklevel=2)
        places = self._reaching(start + share * (end - start), origin)
        return self._quantity(f"{name} ({np.median(start):.4g} to {np.median(end):.4g})", places)

    def benchmark_dose(
        self, response: float = 0.1, kind: str | None = None, *, baseline: Place | None = None
    ) -> Quantity:
        """Return the first x at which the curve has moved from its background by a benchmark response.

        The result's `lower_limit()` is the BMDL.

        Args:
            response: The size of the move, in the direction in which the curve goes.
            kind: "extra" for a share of the way to a probability of 1 or 0, which is the default for
                probabilities; "relative" for a share of the background, the default otherwise;
                or "added" for the response's own units.
            baseline: The x of the background. It is needed unless the domain starts at dose 0.
        """
        is_risk = self._posterior.family.link.is_probability
        kind = kind or ("extra" if is_risk else "relative")
        checks.check_choice("kind", kind, ("extra", "relative", "added")[not is_risk :])
        if not checks.check_number("response", response) > 0:
            raise ValueError(f"response must be positive, got {response!r}.")
        return self._moved("BMD", response, kind, baseline)

    def onset(self, tolerance: float | None = None) -> Quantity:
        """Return where the curve starts to rise or fall: the first x that is `tolerance` from its start.

        No data can tell a very gentle start from none. So by default the tolerance is unknown: uniform
        from zero to the greatest width of the 95% band for the change, over the change's first quarter.
        """
        return self._quantity("onset", self._departure(self._piecewise(), tolerance))

    def plateau(self, tolerance: float | None = None) -> Quantity:
        """Return where the curve levels off: `onset` at that `tolerance`, seen from the right."""
        return self._quantity("plateau", -self._departure(self._piecewise().mirrored(), tolerance))

    def peak(self) -> Quantity:
        """Return the place of the maximum, or of the minimum for a valley or a convex curve."""
        shape = self._paths.shape
        is_low = shape.turn < 0 or shape.curvature > 0
        places = self._piecewise().times(-1 if is_low else 1).peak()
        return self._quantity("minimum" if is_low else "peak", places)

    def probability_flat(self, start: Place, end: Place, tolerance: float) -> float:
        """Return the probability that the curve changes by at most `tolerance` from x = `start` to `end`."""
        (low, high), knots = self._axis.read([start, end], "The interval"), self._paths.knots
        if not knots[0] <= low < high <= knots[-1]:
            raise ValueError(f"The interval must rise, within {self._domain()}, got {start!r} to {end!r}.")
        if not checks.check_number("tolerance", tolerance) >= 0:
            raise ValueError(f"tolerance must not be negative, got {tolerance!r}.")
        pieces = self._piecewise(np.unique(np.clip(knots, low, high)))
        top, bottom = (self._posterior.restore(s * pieces.times(s).tops()[1].max(-1)) for s in (1, -1))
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
        return self._band(lambda at: self._at(at, derivative), x, prob, simultaneous, derivative < 2)

    def _band(
        self, draws_at: bands.DrawsAt, x: np.ndarray, prob: float, simultaneous: bool, continuous: bool
    ) -> pd.DataFrame:
        points, (low, high) = np.unique(x), self._paths.knots[[0, -1]]
        inside = points[(points >= low) & (points <= high)]
        if continuous and len(inside) > _FINEST:
            grid = np.clip(self._paths.landmarks(_FINEST), inside[0], inside[-1])
            points = np.union1d(grid, points[(points < low) | (points > high)])
        table = bands.band(draws_at, points, math.prod(self._posterior.shape), prob, simultaneous)
        return pd.DataFrame({name: np.interp(x, points, table[name]) for name in table}) if len(x) else table

    def _at_five_points(self) -> dict[str, np.ndarray]:
        points = self._paths.landmarks(5)
        names = zip(self._axis.labels(points), np.moveaxis(self._at(points), -1, 0), strict=True)
        return {f"curve({label})": draws for label, draws in names}

    def _ends(self) -> np.ndarray:
        return np.moveaxis(self._at(self._paths.knots[[0, -1]]), -1, 0)

    def _piecewise(self, x: np.ndarray | None = None) -> PiecewiseQuadratic:
        x = self._paths.knots if x is None else x
        return PiecewiseQuadratic(x, self._paths.at(x) + self._offset, self._paths.at(x, 1))

    def _departure(self, pieces: PiecewiseQuadratic, tolerance: np.ndarray | float | None) -> np.ndarray:
        posterior, means = self._posterior, self._posterior.restore(pieces.values)
        if tolerance is None:
            change = means - means[..., :1]
            typical = np.abs(change.mean((0, 1)))
            early = change[..., : np.argmax(typical >= typical.max() / 4) + 1]
            width = np.ptp(np.quantile(early, [0.025, 0.975], (0, 1)), 0).max()
            shares = draw_uniforms(np.random.default_rng(0), posterior.shape, common=True)[..., 0]
            tolerance = np.maximum(width * shares, 1e-9 * np.ptp(means)) if np.ptp(means) else np.nan
        elif not checks.check_number("tolerance", tolerance) > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance!r}.")
        levels = (posterior.standardise(means[..., 0] + sign * tolerance) for sign in (1, -1))
        return np.minimum(*map(pieces.crossing, levels))

    def _direction(self) -> int:
        """1 for a rise and -1 for a fall, or 0 if that is not clear."""
        start, end = self._ends()
        return self._paths.shape.direction or doses.clear_sign(end - start)

    def _origin(self, baseline: Place | None) -> float:
        (origin,) = self._paths.knots[:1] if baseline is None else self._axis.read([baseline], "baseline")
        if origin >= self._paths.knots[-1]:
            raise ValueError(f"baseline is the x of no effect, so it cannot lie past {self._domain()}.")
        return origin

    def _moved(self, name: str, response: float, kind: str, baseline: Place | None) -> Quantity:
        """Return where the curve has moved from its background by a response of some kind."""
        origin = self._origin(baseline)
        start, direction = self._at(np.array([origin]))[..., 0], self._direction()
        is_risk = self._posterior.family.link.is_probability
        if is_risk:
            # The background is the rarer outcome, unless the data show otherwise.
            direction = direction or (1 if np.median(start) < 0.5 else -1)
        # A risk that is still all but nil shows the background, wherever the domain starts.
        is_nil = is_risk and np.quantile(start if direction > 0 else 1 - start, 0.95) < response / 10
        if baseline is None and origin != 0 and not is_nil:
            raise ValueError(
                f"The background is at dose 0, but the domain is {self._domain()}. Pass baseline=, the x of "
                "no effect, or fit with a domain from 0. If the two levels are known, give them to "
                "effective_dose(levels=) or crossing()."
            )
        unit = {"extra": 1 - start if direction > 0 else start, "relative": np.abs(start), "added": 1}[kind]
        signs = [direction] if direction else [1, -1]
        places = np.min([self._reaching(start + sign * response * unit, origin) for sign in signs], 0)
        size = f"{response:g} added" if kind == "added" else f"{100 * response:g}% {kind}"
        return self._quantity(f"{name} ({size} {['change', 'rise', 'fall'][direction]})", places)

    def _reaching(self, level: np.ndarray | float, origin: float | None = None) -> np.ndarray:
        """Return the first x at which each draw reaches its level, on the domain and from `origin` on."""
        knots, target = self._paths.knots, self._posterior.standardise(level)
        pieces = self._piecewise(None if origin is None else np.unique(np.maximum(knots, origin)))
        first = pieces.values[..., 0]
        if origin is not None:
            before = self._paths.at(np.array([origin])) + self._offset
            is_passed = (before[..., 0] - target) * (first - target) < 0
        else:
            is_passed = self._paths.shape.is_monotone * self._direction() * np.sign(first - target) > 0
        return np.where(is_passed, -np.inf, pieces.crossing(target))

    def _quantity(self, name: str, places: np.ndarray, why_none: str = "") -> Quantity:
        return Quantity(name, places, self._axis, tuple(self._paths.knots[[0, -1]]), why_none)
