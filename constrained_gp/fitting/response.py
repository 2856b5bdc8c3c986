"""Reads the response, and what goes with it: sizes, summaries and censoring."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Column, ColumnLike, Selection, check_paired, read_column, read_labels
from constrained_gp.models.families import Family

MAX_READINGS = 10**7
_SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}


class Details(NamedTuple):
    """What is known of the rows that count. The next three fields are those of `Observed`."""

    rows: Selection
    size: np.ndarray | None
    sd: np.ndarray | None = None
    sides: np.ndarray | None = None
    known_noise: bool = False


def by_row(details: Mapping[str, Any]) -> dict[str, ColumnLike]:
    """Those of the details that are columns, and not one number."""
    return {name: each for name, each in details.items() if np.ndim(each)}


def read_details(family: Family, given: Mapping[str, ColumnLike | None], columns: dict) -> Details:
    """Return the details that go with `columns`. A row of size zero says nothing, and is dropped unread."""
    count, named = check_paired(columns | by_row(given)), [name for name in given if given[name] is not None]

    def numbers(name: str, rows: Selection = slice(None)) -> np.ndarray:
        data: Any = given[name]
        values = read_column(data, name, rows if np.ndim(data) else slice(None), times=False).values
        return np.broadcast_to(values, np.arange(count)[rows].shape).copy()

    if {"sd", "se", "n"}.isdisjoint(named):
        details = Details(slice(None), None)
        if family.choose_size({name: given[name] for name in named if name != "censored"}) is not None:
            size = numbers(family.size_name)
            family.check_size(np.where(size == 0, 1, size))
            details = Details(rows := slice(None) if size.all() else np.flatnonzero(size), size[rows])
        return details._replace(sides=_read_sides(family, given["censored"], details.rows))

    if set(named) not in ({"sd", "n"}, {"se", "n"}, {"se"}):
        raise ValueError(f"Summaries take sd and n, se and n, or se alone, but got {' and '.join(named)}.")
    if not family.is_gaussian:
        raise ValueError(f"family={family.name!r} does not combine with {named[0]}. Use 'gaussian'.")
    if "n" not in named:
        checks.check_all((se := numbers("se")) > 0, se, "se must be positive")
        return Details(slice(None), se**-2, known_noise=True)
    n, sd, name = numbers("n"), np.zeros(count), "sd" if "sd" in named else "se"
    checks.check_all((n >= 0) & (n == np.round(n)), n, "n counts readings, so it must hold 0, 1, 2 and so on")
    if n.sum() > MAX_READINGS:
        raise ValueError(f"n adds up to over {MAX_READINGS:,}. So many fix the noise, so pass se alone.")
    # A single reading has no spread, and tables leave that cell empty.
    sd[n > 1] = numbers(name, np.flatnonzero(n > 1))
    checks.check_all(sd >= 0, sd, f"{name} cannot be negative")
    return Details(rows := np.flatnonzero(n), n[rows], (sd if name == "sd" else sd * np.sqrt(n))[rows])


def _read_sides(family: Family, censored: ColumnLike | None, rows: Selection) -> np.ndarray | None:
    if censored is None:
        return None
    if type(family).log_tail is Family.log_tail:
        raise ValueError(f"family={family.name!r} does not combine with censored. Use a continuous family.")
    rule = "censored must hold 'left' (under y), 'right' (over y) or 'none' for each row"
    if not np.ndim(censored):
        raise ValueError(f"{rule}, got {censored!r}.")
    labels = read_labels(censored, "censored", rows)
    words = [
        label.strip().lower() if isinstance(label, str) else label for label in labels.categories.tolist()
    ]
    if unknown := [word for word in words if word not in _SIDES]:
        raise ValueError(
            f"{rule}, but holds {unknown[0]!r}. For flags, use numpy.where(flags, 'left', 'none')."
        )
    sides = np.array([_SIDES[word] for word in words])[labels.codes]
    return sides if sides.any() else None


def check_response(family: Family, y: Column, details: Details) -> None:
    if y.axis.kind != "numbers":
        raise TypeError(f"{y.name} must hold real numbers, but holds {y.axis.kind}.")
    count = len(y.values) if details.sd is None else int(np.sum(np.asarray(details.size)))
    if count < 3:
        raise ValueError(f"A curve and its noise need at least 3 rows, got {count}.")
    if details.sides is not None and (count := np.sum(details.sides == 0)) < 3:
        raise ValueError(f"A curve and its noise need at least 3 rows that are not censored, got {count}.")
    family.check(y.name, y.values, details.size)


def check_dropped(family: Family, y: ColumnLike, rows: Selection) -> None:
    """Refuse events on rows with no trials or exposure."""
    if family.is_count and not isinstance(rows, slice):
        counts = np.array(y, object).ravel()
        counts[rows] = 0
        counts = np.where(pd.isna(counts), 0, counts).astype(float)
        checks.check_all(counts == 0, counts, f"The response cannot be above 0 where {family.size_name} is 0")
