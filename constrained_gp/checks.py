"""Checks of options, shared by the NumPyro programs and `fit`."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np

Option = TypeVar("Option")

MAX_KNOTS = 1000


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, choices))}.")


def choose(name: str, value: Any, choices: Mapping[str, Option]) -> Option:
    """Return the option that `value` names."""
    check_choice(name, value, choices)
    return choices[value]


def check_count(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int between `low` and `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}.")
    return int(value)


def check_finite(name: str, values: np.ndarray) -> None:
    """Refuse missing and infinite values."""
    bad = ~np.isfinite(values)
    if bad.any():
        raise ValueError(
            f"{name} is NaN, missing or infinite in {bad.sum()} of {bad.size} rows, first at position "
            f"{bad.argmax()}. Drop those rows, for example with DataFrame.dropna() or numpy.isfinite()."
        )


def check_domain(domain: Any) -> tuple[float, float]:
    """Return the two ends of a domain."""
    ends = np.asarray(domain)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"domain must be two finite numbers (low, high) with low < high, got {domain!r}.")
    return float(ends[0]), float(ends[1])


def check_inside(x: np.ndarray, domain: tuple[float, float]) -> None:
    """Refuse points that lie outside the domain by more than their own rounding."""
    slack = np.finfo(x.dtype).eps * np.abs(domain) if x.dtype.kind == "f" else (0, 0)
    outside = (x < domain[0] - slack[0]) | (x > domain[1] + slack[1])
    if outside.any():
        raise ValueError(
            f"{outside.sum()} values of x lie outside the domain {domain}: x runs from "
            f"{x.min()} to {x.max()}. Pass a `domain` that covers them."
        )
