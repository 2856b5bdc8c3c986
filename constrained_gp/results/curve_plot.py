"""Draws curves with their rows, on an axis that suits the doses."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis
from constrained_gp.results import plots
from constrained_gp.results.curve import Curve
from constrained_gp.results.observed import Observed
from constrained_gp.results.quantity import Quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Mark: TypeAlias = Quantity | Callable[[Any], Quantity]
Marks: TypeAlias = Mark | Sequence[Mark]

# Five doses that double span this much.
_LEAST_SPAN = 16
MOST_CURVES = 10  # Matplotlib has this many colours
_MOST_BARS = 200


def set_scale(ax: "Axes", axis: Axis, x: np.ndarray, scale: str | None, side: str = "x") -> None:
    """Make one axis logarithmic if that is asked for, or suits x. Axes in use keep their kind."""
    own, change = getattr(ax, f"{side}axis"), getattr(ax, f"set_{side}scale")
    if scale is not None:
        checks.check_choice(f"{side}scale", scale, ("linear", "log"))
    doses, was_log = np.unique(x[x > 0]), own.get_scale() in ("log", "symlog")
    can_be_log = axis.kind == "numbers" and x.min() >= 0
    if scale == "log" and not can_be_log:
        raise ValueError(
            f"{side}scale='log' needs numbers that are not negative, which {axis.name!r} does not hold."
        )
    if scale is None:
        scale = "log" if can_be_log and (was_log or (not ax.has_data() and _is_log_spaced(doses))) else None
    if scale == "linear" and was_log:
        change("linear")
    if scale != "log":
        return
    from matplotlib import ticker

    if x.min() > 0 and own.get_scale() != "symlog":
        change("log")
    else:
        # The axis is linear up to the lowest dose, which leaves the control a place.
        earlier = getattr(own.get_transform(), "linthresh", own.get_minpos())
        lowest, top = min(doses[0], earlier), max(doses[-1], own.get_data_interval()[1])
        change("symlog", linthresh=lowest, linscale=max(np.log10(top / lowest) / 8, 0.25))
        decades = 10.0 ** np.arange(np.floor(np.log10(lowest)), np.log10(top) + 1)
        ticks = np.outer(decades, [1] if top > 50 * lowest else [1, 2, 5]).ravel()
        ticks, minor = (
            ticks[(ticks > 0.8 * lowest) & (ticks <= top)],
            np.outer(decades, np.arange(1, 10)).ravel(),
        )
        own.set_major_locator(ticker.FixedLocator([0, *ticks[:: len(ticks) // 9 + 1]]))
        own.set_minor_locator(ticker.FixedLocator(minor[minor >= lowest].tolist()))
    own.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))


def grid(ax: "Axes", points: np.ndarray, side: str = "x", count: int = 150) -> np.ndarray:
    """Add to increasing points until they are fine on the axes' scale too."""
    own = getattr(ax, f"{side}axis")
    if own.get_scale() == "linear" or (own.get_scale() == "log" and points[0] <= 0):
        return points
    transform = own.get_transform()
    low, high = transform.transform(points[[0, -1]])
    even = transform.inverted().transform(np.linspace(low, high, count))
    return np.union1d(points, np.clip(even, points[0], points[-1]))


def band(ax: "Axes", axis: Axis, x: np.ndarray, table: pd.DataFrame, *labels: str | None, color: Any) -> Any:
    """Draw a mean and its band, and return their colour."""
    if axis.levels:
        shown = np.arange(len(axis.levels))
        ax.set_xticks(shown, list(map(str, axis.levels)), parse_math=False)
    return plots.line_in_band(ax, placed(axis, x), table, *labels, color=color)


def line(ax: "Axes", axis: Axis, x: np.ndarray, y: pd.Series, label: str | None) -> Any:
    """Draw a thin line, and return its colour."""
    return ax.plot(plots.plottable(placed(axis, x)), y, linewidth=0.8, label=label)[0].get_color()


def rows(
    ax: "Axes",
    curve: Curve,
    observed: Observed,
    chosen: np.ndarray,
    y: np.ndarray,
    prob: float,
    color: Any,
    label: str | None,
) -> None:
    """Draw the `chosen` rows of a curve at heights y, with error bars and marks for censoring."""
    x, sides = (
        placed(curve._axis, curve._x),
        np.zeros(len(y)) if observed.sides is None else observed.sides[chosen],
    )
    reach = _error_bars(curve, observed, prob)
    if reach is not None and len(y) <= _MOST_BARS:
        style: dict = {"fmt": "o", "markersize": 4, "linewidth": 1, "capsize": 2}
        ax.errorbar(plots.plottable(x), y, reach[:, chosen], color=color, label=label, **style)
        return
    plots.scatter(ax, x[sides == 0], y[sides == 0], color, label)
    for side, marker, name in ((-1, "v", "below the limit"), (1, "^", "above the limit")):
        if np.any(at := sides == side):
            style = {"s": 24, "marker": marker, "facecolors": "none", "linewidths": 0.8}
            ax.scatter(plots.plottable(x[at]), y[at], edgecolors=color, label=label and name, **style)


def marks(ax: "Axes", curve: Curve, given: Marks, prob: float, color: Any, labelled: bool) -> None:
    """Draw each place on the curve, with its interval. An arrow shows an interval that leaves the domain."""
    for mark in given if isinstance(given, Sequence) else [given]:
        place = mark(curve) if callable(mark) else mark
        if not isinstance(place, Quantity) or not np.isfinite(place._domain).all():
            raise TypeError(f"mark takes places on the x axis, such as effective_dose(50), got {place!r}.")
        found = np.array([place._quantile(level) for level in ((1 - prob) / 2, 0.5, (1 + prob) / 2)])
        if not np.isfinite(found[1]):
            continue
        x = np.asarray(plots.plottable(placed(curve._axis, np.clip(found, *place._domain))))
        y = np.full(3, curve._at(found[1:2]).mean())
        # Times are shown to the day, or on a short domain to the second.
        step = 1 if np.ptp(place._domain) > 30 else 1 / 86400
        middle = found[1] if curve._axis.origin is None else step * round(found[1] / step)
        name = f"{place.name.partition(' (')[0]} = {curve._axis.show(middle, 3).removesuffix(' 00:00:00')}"
        ax.plot(x, y, color=color, linewidth=2)
        ax.plot(x[1], y[1], "D", color=color, mfc="white", zorder=4, label=name if labelled else None)
        for end, arrow in ((0, "<"), (2, ">")):
            ax.plot(x[[end]], y[[end]], "|" if np.isfinite(found[end]) else arrow, color=color, markersize=8)


def _error_bars(curve: Curve, observed: Observed, prob: float) -> np.ndarray | None:
    """How far each row's own interval reaches down and up: Student's for a mean, Wilson's for a share."""
    family, n, z = curve._posterior.family, observed.sizes(), ndtri((1 + prob) / 2)
    if observed.sd is not None:
        return np.tile(stdtrit(np.maximum(n - 1, 1), (1 + prob) / 2) * observed.sd / np.sqrt(n), (2, 1))
    if curve._posterior.model.known_noise:
        return np.tile(z / np.sqrt(n), (2, 1))
    if family.size_name != "trials" or n.max() == 1:
        return None
    share = observed.per_unit(family)
    shift, half = z**2 * (0.5 - share), z * np.sqrt(n * share * (1 - share) + z**2 / 4)
    return np.maximum([half - shift, half + shift], 0) / (n + z**2)


def _is_log_spaced(doses: np.ndarray) -> bool:
    """Whether these distinct positive x lie far more evenly in their logs."""
    if len(doses) < 3 or doses[-1] < 0.99 * _LEAST_SPAN * doses[0]:
        return False
    even = np.linspace(0, 1, len(doses))
    plain, logged = (np.mean(((own - own[0]) / np.ptp(own) - even) ** 2) for own in (doses, np.log(doses)))
    return bool(logged < plain / 2)


def placed(axis: Axis, x: np.ndarray) -> plots.Points:
    return x if axis.levels else axis.restore(x)
