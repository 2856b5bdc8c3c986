"""Rewrites of traced functions that make tight loops fast, or save a compilation. None changes a result."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer, eval_jaxpr
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from constrained_gp._xla.hardware import default_device
from constrained_gp._xla.options import IS_TESTED_JAX

Result = TypeVar("Result")
Atom = core.Var | core.Literal
# Named now, so that a JAX without them fails at import, which turns the rewrites off.
_USED = (core.jaxprs_in_params, core.Primitive.get_bind_params, core.JaxprEqn.replace)

# What XLA's CPU backend can put in a single kernel. Anything else, such as a scatter, a
# factorisation or a matrix product, fails to compile there.
_FUSIBLE = frozenset(
    """
    abs add add_any and argmax bitcast_convert_type broadcast_in_dim ceil clamp closed_call concatenate cond
    convert_element_type copy cos cumsum custom_jvp_call digamma div dot_general dynamic_slice
    dynamic_update_slice eq erf erfc exp exp2 expm1 floor gather ge gt integer_pow iota is_finite jit le
    lgamma log log1p logistic lt lt_to max min mul ne neg not optimization_barrier or pad pow random_bits
    random_split random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape
    rev rsqrt scan select_n shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt
    square squeeze stack stop_gradient sub tan tanh transpose unstack while
    """.split()  # noqa: SIM905
)
# Larger arrays gain nothing from it, and go to library kernels that cannot be fused.
_LARGEST_FUSED = 2**16
# So do sums of this many terms or more.
_LIBRARY_SUM = 2**12


def hoist(function: Callable[..., Result], *examples: object) -> Callable[..., Result]:
    """Trace `function` once, do now what does not depend on its arguments, and return the rest.

    XLA leaves invariant work, such as a Cholesky factor at fixed hyperparameters, inside loops. Nor
    does it merge equal scans, so repeated work is dropped here too.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    jaxpr = traced.jaxpr
    known = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    equations, outputs = _distinct(jaxpr)
    remaining = []
    for equation in equations:
        if not equation.effects and all(isinstance(v, core.Literal) or v in known for v in equation.invars):
            _evaluate(equation, known)
        else:
            remaining.append(equation)

    def rest(*args: object) -> Result:
        values = known | dict(zip(jaxpr.invars, jax.tree.leaves(args), strict=True))
        for equation in remaining:
            _evaluate(equation, values)
        return jax.tree.unflatten(jax.tree.structure(shapes), [_read(v, values) for v in outputs])

    return rest


def fuse(loop: Callable[[], Result]) -> Result:
    """Run `loop`; on a CPU as one kernel, if it is made only of small, simple operations.

    Otherwise XLA dispatches each operation of each iteration apart, which costs more than the work.
    """
    traced, shapes = jax.make_jaxpr(loop, return_shape=True)()
    jaxpr = traced.jaxpr

    @jax.jit
    def plain(*inputs: Array) -> list[Array]:
        values = dict(zip(jaxpr.constvars, inputs, strict=True))
        for equation in _needed(jaxpr):
            _evaluate(equation, values)
        return [_read(v, values) for v in jaxpr.outvars]

    def fused(*inputs: Array) -> list[Array]:
        # XLA aborts on a fused call with an unread argument, which its own simplifications can
        # leave behind. So the call returns one element of each too, behind barriers, and takes no
        # empty array.
        def read_all(*given: Array) -> tuple[list[Array], Array | int]:
            supply = iter(given)
            outputs = plain(*(next(supply) if x.size else jnp.zeros(x.shape, x.dtype) for x in inputs))
            return outputs, sum(x[(0,) * x.ndim].astype(float) for x in given)

        results = jax.jit(read_all)(*lax.optimization_barrier([x for x in inputs if x.size]))
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(results)[0]

    @jax.custom_batching.custom_vmap
    def by_platform(*inputs: Array) -> list[Array]:
        return lax.platform_dependent(*inputs, cpu=fused, default=plain)

    @by_platform.def_vmap
    def batched(size: int, is_batched: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        # Batching turns indexing into scatters, so the loop is no longer fusible.
        axes = tuple(0 if flag else None for flag in is_batched)
        return jax.vmap(plain, axes, axis_size=size)(*inputs), [True] * len(jaxpr.outvars)

    run = by_platform if IS_TESTED_JAX and all(map(_is_fusible, _nested(jaxpr))) else plain
    return jax.tree.unflatten(jax.tree.structure(shapes), run(*traced.consts))


def jit_across_data(
    function: Callable[..., Result], executables: dict, options: Callable[[jax.Device], dict | None]
) -> Callable[..., Result]:
    """Compile `function` with its constants as arguments, unless `executables` has the same code."""
    ready: dict[object, tuple] = {}

    def run(*args: object) -> Result:
        leaves, tree = jax.tree.flatten(args)
        if type(core.find_top_trace(())).__name__ != "EvalTrace":
            return jax.jit(lambda *own: function(*own), inline=True)(*args)
        if (signature := (tree, *map(jax.typeof, leaves))) not in ready:
            traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
            lowered = jax.jit(functools.partial(eval_jaxpr, traced.jaxpr)).lower(traced.consts, *leaves)
            device = default_device()
            if (code := (hashlib.sha256(lowered.as_text().encode()).digest(), device)) not in executables:
                executables[code] = lowered.compile(options(device))
            ready[signature] = executables[code], traced.consts, jax.tree.structure(shapes)
        executable, constants, structure = ready[signature]
        return jax.tree.unflatten(structure, executable(constants, *leaves))

    return run


def _is_fusible(equation: core.JaxprEqn) -> bool:
    arrays: list[Any] = [v.aval for v in equation.invars]
    if equation.primitive.name == "dot_general":
        (contracted, _), (batch, _) = equation.params["dimension_numbers"]
        if batch or len(contracted) > 1 or sum(array.ndim for array in arrays) > 3:
            return False
        if max(length for array in arrays for length in array.shape) >= _LIBRARY_SUM:
            return False
    if equation.primitive.name.startswith("reduce") and arrays[0].size >= _LIBRARY_SUM:
        return False
    return equation.primitive.name in _FUSIBLE and all(array.size <= _LARGEST_FUSED for array in arrays)


def _nested(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _nested(inner)


def _needed(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """The equations that the outputs depend on."""
    live = {v for v in jaxpr.outvars if not isinstance(v, core.Literal)}
    needed = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or live.intersection(equation.outvars):
            live.update(v for v in equation.invars if not isinstance(v, core.Literal))
            needed.append(equation)
    return needed[::-1]


def _distinct(jaxpr: core.Jaxpr) -> tuple[list[core.JaxprEqn], list[Atom]]:
    """The needed equations without repeats, and the outputs in terms of those."""
    first: dict[object, core.JaxprEqn] = {}
    twins: dict[core.Var, core.Var] = {}

    def original(variable: Atom) -> Atom:
        return variable if isinstance(variable, core.Literal) else twins.get(variable, variable)

    for equation in _needed(jaxpr):
        inputs = [original(v) for v in equation.invars]
        names = [(v.aval, np.asarray(v.val).tobytes()) if isinstance(v, core.Literal) else v for v in inputs]
        key = id(equation) if equation.effects else (equation.primitive, *names, *equation.params.items())
        kept = first.setdefault(key, equation.replace(invars=inputs))
        twins.update(zip(equation.outvars, kept.outvars, strict=True))
    return list(first.values()), [original(v) for v in jaxpr.outvars]


def _read(variable: Atom, values: dict[core.Var, Array]) -> Array:
    return variable.val if isinstance(variable, core.Literal) else values[variable]


def _evaluate(equation: core.JaxprEqn, values: dict[core.Var, Array]) -> None:
    primitive = equation.primitive
    inputs = [_read(v, values) for v in equation.invars]
    if primitive.name in ("dot_general", "cumsum"):
        # These read each element many times, and XLA would fuse its computation into every read.
        inputs = [lax.optimization_barrier(x) if isinstance(x, Tracer) and x.ndim == 1 else x for x in inputs]
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    values.update(zip(equation.outvars, outputs if primitive.multiple_results else [outputs], strict=True))
