"""The posterior of one curve, and the questions that it answers."""

import math
import warnings
import zlib

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, ColumnLike, Place, indexed_like
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.families import Law, Location, draw_uniforms
from constrained_gp.models.links import IDENTITY
from constrained_gp.numerics import spline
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
        self, posterior: Posterior, index: int, axis: Axis, x: np.ndarray, others: Predictors | None = None
    ) -> None:
        """`others` is one row that places all other terms, and to which no curve in this x applies."""
        self._posterior, self._paths = (
            posterior,
            posterior.curves[index] if others is None else posterior.section(index, others),
        )
        self._common = posterior.curves[index]
        self._axis, self._x, self._others = axis, x, others
        self._offset = 0.0 if others is None else posterior.total(others)

    @property
    def shape(self) -> str:
        return self._paths.shape.name

    @property
    def prior(self) -> str:
        return self._paths.prior.name

    @property
    def link(self) -> str:
        """The scale on which the prior was smooth."""
        if "gains" in self._common.sites:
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
        if other._posterior.token != self._posterior.token:
            # Fits with the same seed have correlated draws.
            pairs = np.resize(np.random.default_rng(0).permutation(pairs), count)

        def draws_at(rows: np.ndarray) -> np.ndarray:
            theirs = other._at(there[rows]).reshape(-1, len(rows))
            return self._at(here[rows]).reshape(count, -1) - theirs[pairs]

        return indexed_like(bands.band(draws_at, np.arange(len(here)), count, prob, simultaneous), x)

    def value(self, x: Place) -> Quantity:
        """Return the curve at one x."""
        (at,) = points = self._axis.read([x])
        return self._number(f"value({self._axis.show(at)})", self._at(points)[..., 0])

    def change(self, start: Place | None = None, end: Place | None = None) -> Quantity:
        """Return the curve at x = `end`, less that at `start`. The defaults are the ends of the domain."""
        ends = self._span(start, end)
        return self._number(f"change({', '.join(self._axis.labels(ends))})", np.diff(self._at(ends))[..., 0])

    def area(self, start: Place | None = None, end: Place | None = None) -> Quantity:
        """Return the curve's integral from x = `start` to `end`, as for `change`. Times count in days."""
        ends = self._span(start, end)
        # Past the domain the pieces widen, so these cuts follow them closely enough.
        edges = np.unique(
            np.clip(np.append(self._paths.knots, np.linspace(ends[0], ends[1], 33)), *np.sort(ends))
        )
        nodes, weights = np.polynomial.legendre.leggauss(3)
        total, widths = np.zeros(self._posterior.shape), np.diff(edges) * np.sign(ends[1] - ends[0])
        for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            total += self._at(edges[:-1] + node * np.diff(edges)) @ (weight * widths)
        return self._number(f"area({', '.join(self._axis.labels(ends))})", total)

    def calibrate(self, reading: float, replicates: int = 1) -> Quantity:
        """Return the x that gave a new `reading`, allowing for its noise. The curve must be monotone.

        If the reading is a mean, `replicates` says of how many. Each has the median weight.
        """
        posterior, reading = self._posterior, checks.check_number("reading", reading)
        replicates = checks.check_count("replicates", replicates, 1, 1000)
        if not self._paths.shape.is_monotone:
            raise ValueError(
                f"With shape={self.shape!r} a reading can come from several x. Fit a monotone curve."
            )
        if not isinstance(family := posterior.family, Location):
            raise ValueError(
                f"calibrate does not combine with family={family.name!r}. Fit the readings' logs."
            )
        # Different readings get independent noise, so that their difference is right too.
        rng = np.random.default_rng(zlib.crc32(np.float64(reading).tobytes()))
        uniforms = draw_uniforms(rng, (*posterior.shape, replicates), common=replicates == 1)
        scores, knots = family.quantile(uniforms, posterior.sites).mean(-1, keepdims=True), self._paths.knots
        noise = scores * self._noise_at(knots, "calibrate") / posterior.scale.spread
        _, values, slopes = self._piecewise()
        noisy = PiecewiseQuadratic(knots, values + noise, slopes + np.gradient(noise, knots, axis=-1))
        level, direction = posterior.standardise(reading), np.sign(values[..., -1] - values[..., 0])
        places = np.where(direction * (noisy.values[..., 0] - level) > 0, -np.inf, noisy.crossing(level))
        return self._quantity(f"calibrate({reading:g})", places)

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
        self, response: float | None = None, kind: str | None = None, *, baseline: Place | None = None
    ) -> Quantity:
        """Return the first x at which the curve has moved from its background by a benchmark response.

        The result's `lower_limit()` is the BMDL.

        Args:
            response: The size of the move, in the direction in which the curve goes. The default is 0.1,
                or 1 for "sd".
            kind: "extra" for a share of the way to a probability of 1 or 0, which is the default for
                probabilities; "relative" for a share of the background, the default otherwise;
                "added" for the response's own units; or "sd" for standard deviations of one reading at
                the background.
            baseline: The x of the background. It is needed unless the domain starts at dose 0.
        """
        is_risk = self._posterior.family.link.is_probability
        kind = kind or ("extra" if is_risk else "relative")
        checks.check_choice(
            "kind", kind, ("extra", "relative", "added") if is_risk else ("relative", "added", "sd")
        )
        response = (1.0 if kind == "sd" else 0.1) if response is None else response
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
        points = np.unique(points.round()) if self._axis.levels else points
        names = zip(self._axis.labels(points), np.moveaxis(self._at(points), -1, 0), strict=True)
        return {f"curve({label})": draws for label, draws in names}

    def _span(self, start: Place | None, end: Place | None) -> np.ndarray:
        given = zip((start, end), ("start", "end"), self._paths.knots[[0, -1]], strict=True)
        return np.array([own if x is None else self._axis.read([x], role)[0] for x, role, own in given])

    def _noise_at(self, x: np.ndarray, use: str, sd: bool = False) -> np.ndarray:
        """The scale of one reading's noise, or its standard deviation where the family reports that."""
        posterior, knots = self._posterior, self._paths.knots
        if not posterior.model.terms or posterior.model.known_noise:
            raise ValueError(f"{use} needs the noise of one reading. Use fit, on the rows or with sd and n.")
        log_noise = posterior.log_noise(self._others)
        if "noise_shift" in self._paths.sites:
            cells = spline.locate(np.clip(x, knots[0], knots[-1]), knots).cell
            log_noise = log_noise + self._paths.sites["noise_shift"][..., cells]
        law = Law(
            posterior.scale.restore(self._paths.at(x) + self._offset), np.ones(()), log_noise, posterior.sites
        )
        factor = np.sqrt(posterior.family.noise_variance(posterior.sites) if sd else 1.0)
        return np.broadcast_to(posterior.family.spread(law) * factor[..., None], law.eta.shape)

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
        units = {"extra": 1 - start if direction > 0 else start, "relative": np.abs(start), "added": 1}
        unit = (
            self._noise_at(np.array([origin]), "kind='sd'", sd=True)[..., 0] if kind == "sd" else units[kind]
        )
        signs = [direction] if direction else [1, -1]
        places = np.min([self._reaching(start + sign * response * unit, origin) for sign in signs], 0)
        size = f"{response:g} {kind}" if kind in ("added", "sd") else f"{100 * response:g}% {kind}"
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
        return Quantity(
            name, places, self._axis, tuple(self._paths.knots[[0, -1]]), why_none, self._posterior.source
        )

    def _number(self, name: str, draws: np.ndarray) -> Quantity:
        return Quantity(name, draws, _source=self._posterior.source)
