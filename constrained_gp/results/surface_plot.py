"""Contour plots."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from constrained_gp.data.columns import Axis
from constrained_gp.results import curve_plot, plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 2000


class Input(NamedTuple):
    axis: Axis
    rows: np.ndarray
    grid: np.ndarray
    scale: str | None


def figure(
    inputs: list[Input],
    band: Callable[[np.ndarray, np.ndarray], pd.DataFrame],
    y: np.ndarray | None,
    name: str,
    prob: float,
) -> "Figure":
    """Draw a mean and its band's width. The rows take the colours of `y`; without it, this is an excess."""
    whole, panels = plots.panels(2, width=5)
    for ax in panels:
        for side, (axis, rows, grid, scale) in zip("xy", inputs, strict=True):
            curve_plot.set_scale(ax, axis, np.append(rows, grid[0]), scale, side)
    grids = [curve_plot.grid(panels[0], own.grid, side, 15) for side, own in zip("xy", inputs, strict=True)]
    a, b = np.meshgrid(*grids)
    mean, lower, upper = band(a.ravel(), b.ravel()).to_numpy().T.reshape(3, *a.shape)
    places = [
        plots.plottable(curve_plot.placed(own.axis, grid)) for own, grid in zip(inputs, grids, strict=True)
    ]
    # Replicates would hide each other, so each point shows their mean.
    pairs, which = np.unique(inputs[0].rows + 1j * inputs[1].rows, return_inverse=True)
    shown = np.random.default_rng(0).permutation(len(pairs))[:_MOST_POINTS]
    points = [
        plots.plottable(curve_plot.placed(own.axis, x[shown]))
        for own, x in zip(inputs, (pairs.real, pairs.imag), strict=True)
    ]

    reach = np.abs(mean).max()
    colours: dict = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if y is None else {}
    filled = panels[0].contourf(*places, mean, 14, **colours)
    widths = panels[1].contourf(*places, upper - lower, 10, cmap="Oranges")
    panels[1].scatter(points[0], points[1], s=5, color="0.2", linewidths=0, clip_on=False)
    if y is None:
        # Along the edges the excess is zero, but for rounding.
        clear = np.maximum(lower, -upper) - 0.01 * reach
        panels[0].contourf(*places, clear, [0, np.inf], colors="none", hatches=["."])
    else:
        heights = (np.bincount(which, y) / np.bincount(which))[shown]
        style: dict = {
            "edgecolors": "white",
            "linewidths": 0.6,
            "clip_on": False,
            "zorder": 3,
            "norm": filled.norm,
        }
        panels[0].scatter(points[0], points[1], s=30 if len(shown) < 200 else 12, c=heights, **style)
    for ax, contours, title in zip(
        panels, (filled, widths), (name, f"width of the {100 * prob:g}% band"), strict=True
    ):
        whole.colorbar(contours, ax=ax).set_label(title, parse_math=False)
        plots.label(ax, inputs[0].axis.name, inputs[1].axis.name)
        ax.set(xlim=places[0][[0, -1]], ylim=places[1][[0, -1]])
        for ruler, own in zip((ax.xaxis, ax.yaxis), inputs, strict=True):
            if own.axis.levels:
                ruler.set_ticks(
                    np.arange(len(own.axis.levels)), list(map(str, own.axis.levels)), parse_math=False
                )
    return whole
