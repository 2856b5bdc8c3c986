"""All that knows JAX's internals or XLA's habits. It changes speed, and never a posterior.

`ON` is the one switch. With it off, each function here is its plain counterpart in JAX's public API.
"""

import functools
import inspect
import os
import traceback
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp._xla import options

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BATCHING = "jax._src.interpreters.batching"
ON = os.environ.get("CONSTRAINED_GP_PLAIN_JAX", "0") == "0"
try:
    from jax._src.xla_bridge import backends_are_initialized
    from jax.core import eval_context

    from constrained_gp._xla import caching, logarithms, staging
except (ImportError, AttributeError):
    ON = False


def hoist(function: Callable[..., Result], *examples: object) -> Callable[..., Result]:
    """Return `function`, with the work that does not depend on its arguments done now."""
    return staging.hoist(function, *examples) if ON else function


def fuse(loop: Callable[[], Result]) -> Result:
    """Run `loop`, as one kernel if XLA can."""
    return staging.fuse(loop) if ON else loop()


def barrier(arrays: Result) -> Result:
    """Return `arrays`, which XLA must then compute once, and not again for each use."""
    return jax.lax.optimization_barrier(arrays) if ON else arrays


def log(x: Array) -> Array:
    return logarithms.log(x) if ON else jnp.log(x)


def softplus(x: Array) -> Array:
    return logarithms.softplus(x) if ON else jax.nn.softplus(x)


def cached(key: object, devices: Sequence[jax.Device], build: Callable[[], list]) -> list:
    """Return the compiled functions that `build` gives, from disk if `key` determines them."""
    return caching.cached(key, devices, build) if ON else build()


def jit_across_data(function: Callable[..., Result], executables: dict) -> Callable[..., Result]:
    """Like `jax.jit`. Functions that differ only in the arrays that they close over share `executables`."""
    if not ON:
        return jax.jit(function)
    return staging.jit_across_data(function, executables, compiler_options)


def compiler_options(device: jax.Device, for_arrays: bool = False) -> dict | None:
    chosen = options.ARRAY_OPTIONS if for_arrays else options.CPU_OPTIONS
    return chosen if ON and options.IS_TESTED_JAX and device.platform == "cpu" else None


def has_started() -> bool:
    """Whether JAX is known to have started its threads."""
    return ON and backends_are_initialized()


def is_traced(value: object) -> bool:
    """Whether `value` is unknown until the compiled program runs."""
    return isinstance(value, jax.core.Tracer)


def is_left_out_of_vmap(key: Array | None) -> bool:
    """Whether a program itself has called `vmap`, and all rows of that would share this random key."""
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    nearest = next((name for name in callers if name.startswith(("numpyro.", _BATCHING))), "")
    return nearest == _BATCHING and key is not None and getattr(key, "batch_dim", None) is None


def in_double_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` at once and in float64, whatever the caller traces. It must not return JAX arrays."""

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with eval_context() if ON else jax.ensure_compile_time_eval(), jax.enable_x64(True):
            return function(*args, **kwargs)

    return run
