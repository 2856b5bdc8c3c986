"""Turns the columns that users hold into float64 arrays. All data come in through here."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from constrained_gp import checks


class Column(NamedTuple):
    name: str
    values: np.ndarray


def read_column(data: Any, role: str) -> Column:
    """Return a finite vector, named as the user named it, or else after its `role`."""
    name = getattr(data, "name", None)
    name = name if isinstance(name, str) and name else role
    label = role if name == role else f"{role} ({name!r})"
    values = np.atleast_1d(np.asarray(data))
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{label} must be one column of numbers, but has shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        missing = pd.isna(values)
        for value in values[~missing]:
            if isinstance(value, str | bytes | complex | np.datetime64 | np.timedelta64) or not hasattr(
                value, "__float__"
            ):
                raise TypeError(
                    f"{label} must hold real numbers, but holds {value!r}. "
                    "Convert it first, for example with pandas.to_numeric()."
                )
        values = np.where(missing, np.nan, values.astype(object))
    values = values.astype(float)
    if np.ma.is_masked(data):
        values[np.ma.getmaskarray(data).ravel()] = np.nan
    checks.check_finite(label, values)
    return Column(name, values)


def read_rows(x: Any, y: Any) -> tuple[Column, Column]:
    """Return the predictor and the response, paired row by row."""
    predictor, response = read_column(x, "x"), read_column(y, "y")
    if len(predictor.values) != len(response.values):
        raise ValueError(
            f"x and y must have the same length, got {len(predictor.values)} and {len(response.values)}."
        )
    labelled = pd.Series | pd.DataFrame
    if isinstance(x, labelled) and isinstance(y, labelled) and not x.index.equals(y.index):
        raise ValueError(
            "x and y have different indexes, so it is unclear which rows belong together. "
            "Use x.align(y) to pair them by label, or .to_numpy() to pair them by position."
        )
    return predictor, response
