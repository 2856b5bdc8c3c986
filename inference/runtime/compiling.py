"""Compiles each sampler once."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jax.stages import Wrapped

from constrained_gp import _xla
from constrained_gp._xla import hardware, options
from constrained_gp.inference.runtime import isolation
from constrained_gp.inference.runtime.samplers import Buildable, Clock, Sampler

_COUNT = np.int64(0)
# A sampler takes some 2,000 memory maps, and Linux kills a process at 65,530. Older ones return from disk.
_KEPT = 8
_LANES_FOR_EACH_GPU = 16
Result = TypeVar("Result")


class Compiled(NamedTuple):
    """`Sampler.start` and `Sampler.advance`."""

    start: Callable
    advance: Callable


def signature(data: object) -> tuple:
    """Data with equal signatures share compiled code."""
    leaves, tree = jax.tree.flatten(data)
    return tree, tuple(
        jax.ShapeDtypeStruct(np.shape(leaf), np.result_type(getattr(leaf, "dtype", leaf))) for leaf in leaves
    )


def in_x64(function: Callable[..., Result]) -> Callable[..., Result]:
    """The precision setting belongs to a thread, so each worker sets its own."""

    def run(*args: object) -> Result:
        with jax.enable_x64(True):
            return function(*args)

    return run


def compiled(
    method: Buildable, shapes: tuple, devices: Sequence[jax.Device], num_lanes: int | None = None
) -> Compiled:
    """Return the sampler for one chain on one device, or for lanes. A lane is one chain.

    With lanes, seeds and states have a leading axis of them, which is split over the devices. The data are
    then a pair: each lane's group, and the groups' data along a leading axis.
    """
    return _load_or_compile(method, shapes, tuple(devices), num_lanes, options.settings())


@functools.lru_cache(_KEPT)
def _load_or_compile(
    method: Buildable, shapes: tuple, devices: tuple[jax.Device, ...], num_lanes: int | None, settings: str
) -> Compiled:
    mesh = Mesh(np.array(devices), ("lane",))

    def build() -> list:
        sampler, seeds = method.build(), np.zeros(2 if num_lanes is None else (num_lanes, 2), np.uint32)
        plain = jax.jit(sampler.start), jax.jit(sampler.advance)
        with options.configured(**options.MESH_SETTINGS if mesh.size > 1 else {}):
            return _compile(*(_over_mesh(sampler, mesh) if num_lanes else plain), seeds, shapes, devices[0])

    with isolation.tracing(), jax.enable_x64(True), jax.default_device(mesh.local_devices[0]):
        return Compiled(*_xla.cached((method, repr(shapes), num_lanes, settings), devices, build))


def compiled_function(function: Any, *examples: object) -> Callable:
    """Return a hashable function, compiled for the CPU. It returns NumPy's arrays.

    It computes in float64 if any example is.
    """
    return _function(
        function, signature(examples), tuple(jax.local_devices(backend="cpu")[:1]), 0, options.settings()
    )


def compiled_map(
    function: Callable, devices: Sequence[jax.Device], shared: object, example: object
) -> Callable[[object, list], list]:
    """Return what applies ``function(shared, item)`` to a list of items, which are split over the devices."""
    count = len(devices) * (1 if devices[0].platform == "cpu" else _LANES_FOR_EACH_GPU)

    def stack(items: list) -> object:
        filled = (items * count)[:count]
        return jax.tree.map(lambda *own: np.stack(own) if count > 1 else np.asarray(own[0])[None], *filled)

    run = _function(
        function, signature((shared, stack([example]))), tuple(devices), count, options.settings()
    )

    def apply(shared: object, items: list) -> list:
        batches = [stack(items[first : first + count]) for first in range(0, len(items), count)]
        # Several devices must be given their work in one order.
        with ThreadPoolExecutor(hardware.num_cores() if count == 1 else 1) as pool:
            found = list(pool.map(functools.partial(run, shared), batches))
        return [jax.tree.map(itemgetter(at % count), found[at // count]) for at in range(len(items))]

    return apply


# Equal tuples of different classes are different functions.
@functools.lru_cache(4 * _KEPT, typed=True)
def _function(
    function: Callable, shapes: tuple, devices: tuple[jax.Device, ...], num_lanes: int, settings: str
) -> Callable:
    mesh = Mesh(np.array(devices), ("lane",))

    def on_device(shared: object, items: object) -> object:
        return _over(functools.partial(function, shared), items, devices[0])

    def build() -> list:
        split, whole = NamedSharding(mesh, Spec("lane")), NamedSharding(mesh, Spec())
        jitted = jax.jit(lambda *arguments: function(*arguments))
        if num_lanes:
            specs: dict = {"in_specs": (Spec(), Spec("lane")), "out_specs": Spec("lane")}
            mapped = jax.shard_map(on_device, mesh=mesh, check_vma=False, **specs)
            jitted = jax.jit(mapped, in_shardings=(whole, split), out_shardings=whole)
        # A GPU would otherwise round the factors of a product to ten bits.
        with (
            options.configured(**options.MESH_SETTINGS if mesh.size > 1 else {}),
            jax.default_matmul_precision("highest"),
        ):
            return [
                jitted.lower(*jax.tree.unflatten(*shapes)).compile(_xla.compiler_options(devices[0], True))
            ]

    is_double = any(leaf.dtype == np.float64 for leaf in shapes[1])
    with isolation.tracing(), jax.enable_x64(is_double), jax.default_device(mesh.local_devices[0]):
        (compiled,) = _xla.cached((function, repr(shapes), num_lanes, settings), devices, build)

    def run(*arguments: object) -> object:
        with jax.enable_x64(is_double):
            return jax.tree.map(np.asarray, compiled(*arguments))

    return run


def replicated(arrays: Result, devices: Sequence[jax.Device]) -> Result:
    """Copy arrays that every process has to each device, to be shared by many calls."""
    whole = NamedSharding(Mesh(np.array(devices), ("lane",)), Spec())
    return jax.tree.map(lambda own: jax.make_array_from_callback(own.shape, whole, own.__getitem__), arrays)


def _over(function: Callable, lanes: object, device: jax.Device) -> object:
    """Batching fills a GPU. On a CPU it would only stop loops from being fused."""
    return lax.map(function, lanes) if device.platform == "cpu" else jax.vmap(function)(lanes)


def _over_mesh(sampler: Sampler, mesh: Mesh) -> tuple[Wrapped, Wrapped]:
    device = mesh.local_devices[0]

    def over_lanes(function: Callable) -> Callable:
        def on_device(own: object, groups: jax.Array, shared: tuple, data: object) -> object:
            def lane(pair: tuple) -> object:
                rows = jax.tree.map(lambda leaf: leaf[pair[1] if len(leaf) > 1 else 0], data)
                return function(pair[0], *shared, rows)

            return _over(lane, (own, groups), device)

        specs = (Spec("lane"), Spec("lane"), Spec(), Spec())
        mapped = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=Spec("lane"), check_vma=False)
        return lambda own, *rest: mapped(own, rest[-1][0], rest[:-1], rest[-1][1])

    split, whole = NamedSharding(mesh, Spec("lane")), NamedSharding(mesh, Spec())
    start = jax.jit(over_lanes(sampler.start), in_shardings=whole, out_shardings=split)
    inputs, outputs = (split, whole, whole, whole), (split, whole)  # every process gets all draws
    return start, jax.jit(over_lanes(sampler.advance), in_shardings=inputs, out_shardings=outputs)


def _compile(start: Wrapped, advance: Wrapped, seeds: np.ndarray, shapes: tuple, device: jax.Device) -> list:
    data, pool = jax.tree.unflatten(*shapes), ThreadPoolExecutor(2)
    try:
        lowered = start.lower(seeds, data)
        starting = pool.submit(in_x64(lowered.compile), _xla.compiler_options(device))
        lowered = advance.lower(lowered.out_info, Clock(_COUNT, _COUNT), _COUNT, data)
        advancing = pool.submit(in_x64(lowered.compile), _xla.compiler_options(device))
        return [starting.result(), advancing.result()]
    finally:
        # A compilation cannot be stopped, but Ctrl-C need not wait for it.
        pool.shutdown(wait=False)
