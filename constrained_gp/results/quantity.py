"""The posterior of one number: a place on the x axis, a response, or arithmetic on those."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, Place

_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
NUMBERS = Axis("value")


@dataclass(frozen=True, eq=False, repr=False)
class Quantity:
    """The posterior of a place, such as an ED50, in the type and units of x; or of any other number.

    A draw with no such place on the domain counts as past it, in every summary. A summary that lies out
    there is infinite, or NaT for times and None for categories.

    Quantities combine with numbers and each other by ``+ - * /``: draw by draw within a fit, and as
    independent between fits. A place past the domain then leaves a range, which intervals cover in full.
    """

    name: str
    _values: np.ndarray  # infinite past the domain, on that side
    _axis: Axis = NUMBERS
    _domain: tuple[float, float] = (-np.inf, np.inf)
    _why_none: str = ""  # set if the place has no meaning for these data
    _source: tuple[int, object] | None = None  # that of its posterior; None if it mixes several
    _ranges: np.ndarray | None = None  # after arithmetic, the least and the greatest that each draw can be

    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to this class

    @property
    def draws(self) -> np.ndarray:
        """An array (chain, draw), with NaN (or NaT) where a draw has no such place."""
        values = np.where(np.equal(*self._range()), self._values, np.nan)
        return np.array(self._axis.restore(values.ravel())).reshape(values.shape)

    @property
    def share(self) -> float:
        """The share of draws that have such a place."""
        return float(np.mean(np.equal(*self._range())))

    @property
    def mean(self) -> Any:
        """It is a number only if every draw has a place, so prefer the median."""
        with np.errstate(invalid="ignore"):
            return self._restored(self._values.mean() if self._ranges is None or self.share == 1 else np.nan)

    @property
    def median(self) -> Any:
        return self._restored(self._quantile(0.5))

    def interval(self, prob: float = 0.95) -> tuple[Any, Any]:
        """Return the central credible interval that holds `prob`."""
        checks.check_probability("prob", prob)
        return self._restored(self._quantile((1 - prob) / 2, 0)), self._restored(
            self._quantile((1 + prob) / 2, 1)
        )

    def lower_limit(self, prob: float = 0.95) -> Any:
        """Return the limit that is exceeded with probability `prob`, such as a BMDL."""
        checks.check_probability("prob", prob)
        return self._restored(self._quantile(1 - prob, 0))

    def probability(self, *, above: Place | None = None, below: Place | None = None) -> float:
        """Return the probability that it lies `above` one limit, `below` one, or between two.

        A draw past the domain counts only if it must lie there.
        """
        if above is None and below is None:
            raise ValueError("Pass above=, below= or both.")
        least, greatest = self._range()
        low = -np.inf if above is None else self._axis.read([above], "above")[0]
        high = np.inf if below is None else self._axis.read([below], "below")[0]
        if low >= high:
            raise ValueError(f"above must be less than below, got {above!r} and {below!r}.")
        if self._axis.levels:
            least, greatest = np.ceil(least - 1e-9), np.ceil(greatest - 1e-9)
        return float(np.mean(((least > low) | (above is None)) & ((greatest < high) | (below is None))))

    def summary(self, prob: float = 0.95) -> pd.Series:
        """Return `mean`, `median`, the `lower` and `upper` ends of `interval(prob)`, and `share`."""
        values = [self.mean, self.median, *self.interval(prob), self.share]
        return pd.Series(values, ["mean", "median", "lower", "upper", "share"], name=self.name)

    def __repr__(self) -> str:
        middle, low, high = (self._shown(self._quantile(*at)) for at in ((0.5,), (0.025, 0), (0.975, 1)))
        text = middle if low == high else f"{middle}, 95% from {low} to {high}"
        return f"<{self.name}: {f'none, since {self._why_none}' if self._why_none else text}>"

    def __add__(self, other: "Quantity | float") -> "Quantity":
        return _combine(self, "+", other)

    def __radd__(self, other: float) -> "Quantity":
        return _combine(other, "+", self)

    def __sub__(self, other: "Quantity | float") -> "Quantity":
        return _combine(self, "-", other)

    def __rsub__(self, other: float) -> "Quantity":
        return _combine(other, "-", self)

    def __mul__(self, other: "Quantity | float") -> "Quantity":
        return _combine(self, "*", other)

    def __rmul__(self, other: float) -> "Quantity":
        return _combine(other, "*", self)

    def __truediv__(self, other: "Quantity | float") -> "Quantity":
        return _combine(self, "/", other)

    def __rtruediv__(self, other: float) -> "Quantity":
        return _combine(other, "/", self)

    def __neg__(self) -> "Quantity":
        return -1 * self

    def _range(self) -> np.ndarray:
        """The least and the greatest that each draw can be."""
        if self._ranges is not None:
            return self._ranges
        (low, high), values = np.nextafter(self._domain, [-np.inf, np.inf]), self._values
        return np.array([np.where(values == np.inf, high, values), np.where(values == -np.inf, low, values)])

    def _quantile(self, level: float, side: int | None = None) -> float:
        """With a `side`, of the least or the greatest values."""
        values = self._values if side is None or self._ranges is None else self._ranges[side]
        if np.isnan(values).mean() >= 0.5:
            return np.nan
        lower, higher = (np.nanquantile(values, level, method=each) for each in ("lower", "higher"))
        if np.isinf(lower) or np.isinf(higher):
            return float(higher if np.isinf(higher) else lower)
        return float(np.nanquantile(np.clip(values, lower, higher), level))

    def _restored(self, value: float) -> Any:
        return self._axis.restore(float(value) if self._axis.origin is None or np.isfinite(value) else np.nan)

    def _shown(self, value: float) -> str:
        if np.isfinite(value):
            return self._axis.show(value)
        if self._ranges is not None:
            return "unknown" if np.isnan(value) else f"{value:g}"
        return f"{'over' if value > 0 else 'under'} {self._axis.show(self._domain[value > 0])}"


def _combine(first: Quantity | float, symbol: str, second: Quantity | float) -> Quantity:
    if not all(isinstance(each, Quantity | numbers.Real) for each in (first, second)):
        return NotImplemented
    own = [each for each in (first, second) if isinstance(each, Quantity)]
    axis, shift = _axis_of(own, symbol)
    sources, count = {each._source for each in own}, min(each._values.size for each in own)
    is_paired = len(sources) == 1 and all(each._values.shape == own[0]._values.shape for each in own)

    seeds = {each: each[0] for each in sources if each}
    if len(set(seeds.values())) < len(seeds):
        seeds[own[-1]._source or (0, None)] += 1

    def table(each: Quantity | float) -> np.ndarray:
        """Each draw's value, least and greatest."""
        if not isinstance(each, Quantity):
            return np.full((3, 1, 1), checks.check_number("A number in arithmetic", each))
        rows = np.array([each._values, *each._range()])
        if is_paired:
            return rows
        # Fits with the same seed have correlated draws, so each fit has a shuffle of its own.
        rows = rows.reshape(3, 1, -1)
        if each._source:
            rows = np.random.default_rng(seeds[each._source]).permutation(rows, axis=-1)
        return rows[..., :count]

    left, right, operation = table(first), table(second) + shift, _OPERATIONS[symbol]
    with np.errstate(all="ignore"):
        values, corners = operation(left[0], right[0]), [operation(a, b) for a in left[1:] for b in right[1:]]
    ranges = np.array([np.fmin.reduce(corners), np.fmax.reduce(corners)])
    is_open = np.isnan(ranges[0]) | ((symbol == "/") & (right[1] <= 0) & (right[2] >= 0))
    ranges[:, is_open] = [[-np.inf], [np.inf]]
    name = f" {symbol} ".join(_operand(each) for each in (first, second))
    return Quantity(name, values, axis, _source=sources.pop() if is_paired else None, _ranges=ranges)


def _operand(each: Quantity | float) -> str:
    if not isinstance(each, Quantity):
        return f"{each:g}"
    return each.name if each._ranges is None else f"({each.name})"


def _axis_of(operands: list[Quantity], symbol: str) -> tuple[Axis, float]:
    """Return the result's axis, and what brings the second operand to the first's origin."""
    first, last = operands[0]._axis, operands[-1]._axis
    if first.kind == last.kind == "numbers":
        return NUMBERS, 0.0
    if first.origin is not None and first.kind == last.kind and len(operands) == 2:
        if symbol == "-":
            return Axis("value", pd.Timedelta(0)), (last.origin - first.origin) / pd.Timedelta(days=1)
        if symbol == "/" and first.kind == "durations":
            return NUMBERS, 0.0
    kind = last.kind if first.kind == "numbers" else first.kind
    raise TypeError(
        f"{symbol} does not apply here to {kind}. Times can be subtracted, and durations divided."
    )
