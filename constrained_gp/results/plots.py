"""Plots. Matplotlib is slow to import, so it is imported on first use."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from constrained_gp.columns import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_band(
    ax: "Axes | None", x: Column, y: Column, grid: np.ndarray, band: pd.DataFrame, label: str
) -> "Axes":
    """Draw data under a mean and its band."""
    import matplotlib.pyplot as plt

    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    many = len(x.values) > 2000
    ax.scatter(
        x.values,
        y.values,
        s=2 if many else 12,
        color="0.5",
        alpha=0.6,
        linewidths=0,
        rasterized=many,
        label="data",
    )
    (line,) = ax.plot(grid, band["mean"], label="posterior mean")
    ax.fill_between(
        grid, band["lower"], band["upper"], color=line.get_color(), alpha=0.3, linewidth=0, label=label
    )
    ax.set_xlabel(x.name, parse_math=False)
    ax.set_ylabel(y.name, parse_math=False)
    ax.legend(
        frameon=False, loc="upper left" if band["mean"].iloc[0] < band["mean"].iloc[-1] else "upper right"
    )
    return ax
