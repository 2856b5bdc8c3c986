"""The parts of plots. Matplotlib is slow to import, so it is imported on first use.

Users' text is never read as mathematics.
"""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS, _DAY = 40, pd.Timedelta(days=1)
Points: TypeAlias = np.ndarray | pd.Index


def axes_or_new(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def panels(count: int, width: float = 4) -> tuple["Figure", list["Axes"]]:
    import matplotlib.pyplot as plt

    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(width * columns, 0.8 * width * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def scatter(ax: "Axes", x: Points, y: np.ndarray, color: Any = "0.5", label: str | None = None) -> None:
    many, x = len(y) > 2000, plottable(x)
    ax.scatter(x, y, s=2 if many else 12, color=color, alpha=0.6, linewidths=0, rasterized=many, label=label)


def line_in_band(
    ax: "Axes",
    x: Points,
    band: pd.DataFrame,
    label: str | None = None,
    band_label: str | None = None,
    *,
    color: Any = None,
) -> Any:
    """Draw a mean and its band, and return their colour."""
    colour = ax.plot(at := plottable(x), band["mean"], label=label, color=color)[0].get_color()
    ax.fill_between(at, band["lower"], band["upper"], color=colour, alpha=0.3, linewidth=0, label=band_label)
    if isinstance(x, pd.TimedeltaIndex):
        ax.xaxis.set_major_formatter(lambda t, _: str((t * _DAY).round("ms")).removeprefix("0 days "))
    if isinstance(x, pd.TimedeltaIndex | pd.DatetimeIndex):
        ax.tick_params("x", labelrotation=30)
    return colour


def intervals(ax: "Axes", table: pd.DataFrame, title: str) -> None:
    """Draw each row's mean and interval."""
    places = np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    ax.hlines(places, table["lower"], table["upper"])
    ax.plot(table["mean"], places, "o", markersize=4)
    shown = slice(None) if len(table) <= _MOST_LABELS else slice(0)
    ax.set_yticks(places[shown], [str(name) for name in table.index[shown]], parse_math=False)
    ax.set_ylim(len(table), -1)
    ax.set_xlabel(title, parse_math=False)


def label(ax: "Axes", x: str, y: str, legend: bool = False) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if legend:
        # Finding the emptiest corner takes time in proportion to the points.
        few = sum(np.size(part.get_offsets()) for part in ax.collections) < 20_000
        for text in ax.legend(frameon=False, loc="best" if few else "upper center").get_texts():
            text.set_parse_math(False)


def plottable(x: Points) -> Points:
    """Matplotlib knows dates but not durations."""
    return x / _DAY if isinstance(x, pd.TimedeltaIndex) else x
