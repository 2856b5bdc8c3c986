"""Types and helpers for code that takes NumPy and JAX arrays alike."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Protocol, TypeAlias, TypeVar

import jax
import numpy as np

Tensor: TypeAlias = np.ndarray | jax.Array
Either = TypeVar("Either", np.ndarray, jax.Array)
# Sites by name: one value each inside a program, or with the leading axes (chain, draw) in a result.
Values: TypeAlias = Mapping[str, Tensor]
Draws: TypeAlias = dict[str, np.ndarray]

# Up to this many entries, a product has a faster gradient than indexing.
DENSE_LIMIT = 2**15


class Randomness(Protocol):
    """The part of NumPy's generator that a program can stand in for."""

    def standard_normal(self, size: tuple[int, ...], /) -> Tensor: ...

    def standard_cauchy(self, size: tuple[int, ...], /) -> Tensor: ...


def namespace(array: Tensor) -> ModuleType:
    """Return `numpy` or `jax.numpy`, whichever goes with the array."""
    return array.__array_namespace__()


def look_up(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values[..., index]``."""
    if isinstance(values, jax.Array) and index.size * len(values) <= DENSE_LIMIT:
        return (index[..., None] == jax.numpy.arange(len(values))) @ values
    return values[..., index]


def accumulate(advance: Callable[[tuple, tuple], tuple], state: tuple, steps: tuple) -> Tensor:
    """Advance a state along the first axis of `steps`, and return the history of its first part."""
    if isinstance(state[0], jax.Array):
        return jax.lax.scan(lambda old, step: (new := advance(old, step), new[0]), state, steps)[1]
    return np.stack([(state := advance(state, step))[0] for step in zip(*steps, strict=True)])


def run_starts(x: np.ndarray) -> np.ndarray:
    """Return where each run of equal values begins, in sorted x."""
    return np.flatnonzero(np.append(True, np.diff(x) > 0))


def bin_starts(x: np.ndarray, count: int) -> np.ndarray:
    """Return where up to `count` bins of about equal size begin, in sorted x. Ties stay together."""
    return np.unique(np.searchsorted(x, x[np.arange(count) * len(x) // count]))
