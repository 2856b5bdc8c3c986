"""Constants that are worked out once, even when first asked for inside a traced program."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_double_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` at once and in float64, whatever the caller traces. It must not return JAX arrays."""

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.core.eval_context(), jax.enable_x64(True):
            return function(*args, **kwargs)

    return run


def constant(array: np.ndarray) -> jax.Array:
    """Return a kept NumPy array at the current precision.

    JAX remembers the precision at which it first saw an array, so each use gets its own copy.
    """
    return jnp.asarray(array.astype(jnp.result_type(float)))


def is_traced(value: object) -> bool:
    """Whether `value` is unknown until the compiled program runs."""
    return isinstance(value, jax.core.Tracer)
