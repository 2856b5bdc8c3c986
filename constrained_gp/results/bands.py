"""Means and credible intervals of draws."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from constrained_gp import checks
from constrained_gp.inference.diagnostics import ess_and_r_hat

# Points are taken in groups of about this many values, so that memory does not grow with their number.
_GROUP = 2**21


def band(
    draws_at: Callable[[np.ndarray], np.ndarray], x: np.ndarray, num_draws: int, prob: float
) -> pd.DataFrame:
    """Return the mean and the central interval of ``draws_at(x)``, one row for each x."""
    checks.check_probability("prob", prob)
    below, weight = np.divmod((0.5 + np.array([-prob, prob]) / 2) * (num_draws - 1), 1)
    below = below.astype(int)
    above = np.minimum(below + 1, num_draws - 1)
    table = np.empty((len(x), 3))
    size = max(_GROUP // num_draws, 1)
    for first in range(0, len(x), size):
        # A full sort of contiguous rows is several times faster than np.quantile.
        draws = np.ascontiguousarray(draws_at(x[first : first + size]).reshape(num_draws, -1).T)
        draws.sort()
        table[first : first + size, 0] = draws.mean(1)
        table[first : first + size, 1:] = draws[:, below] + weight * (draws[:, above] - draws[:, below])
    return pd.DataFrame(table, columns=["mean", "lower", "upper"])


def describe(quantities: dict[str, np.ndarray], prob: float) -> pd.DataFrame:
    """Return a row of estimates and diagnostics for each quantity's (chain, draw) array."""
    draws = np.stack(list(quantities.values()), -1)
    table = band(lambda index: draws[..., index], np.arange(len(quantities)), draws[..., 0].size, prob)
    table.insert(1, "sd", draws.std((0, 1)))
    table["ess_bulk"], table["r_hat"] = ess_and_r_hat(draws)
    return table.set_axis(list(quantities))
