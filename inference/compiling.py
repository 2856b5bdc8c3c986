"""Compiles samplers once a process."""

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from constrained_gp.inference import caching
from constrained_gp.inference.samplers import Buildable, Clock
from constrained_gp.inference.staging import IS_TESTED_JAX

# NumPyro's handlers are global, so only one thread may trace at a time.
TRACING = threading.Lock()
_COUNT = np.int64(0)
# A sampler takes some 2,000 memory maps, and Linux kills a process at 65,530. Older ones return from disk.
_KEPT = 8
# Wide vectors make a step a sixth faster, and the rest cuts a quarter off compilation.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,
    "xla_llvm_disable_expensive_passes": True,
} | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})


class Compiled(NamedTuple):
    """`Sampler.start` and `Sampler.advance`."""

    start: Callable[..., Any]
    advance: Callable[..., Any]


def signature(data: Any) -> tuple:
    """Data with equal signatures share compiled code."""
    leaves, tree = jax.tree.flatten(data)
    return tree, tuple(jax.ShapeDtypeStruct(np.shape(leaf), np.result_type(leaf)) for leaf in leaves)


def in_x64(function: Callable[..., Any]) -> Callable[..., Any]:
    """The precision setting belongs to a thread, so each worker sets its own."""

    def run(*args: Any) -> Any:
        with jax.enable_x64(True):
            return function(*args)

    return run


@functools.lru_cache(_KEPT)
def for_one_chain(method: Buildable, shapes: tuple, device: jax.Device) -> Compiled:
    sampler, data_tree = method.build(), shapes[0]
    start_whole, seed = jax.jit(sampler.start), jax.ShapeDtypeStruct((2,), np.uint32)

    # A saved trace takes and gives only plain containers, so the state is a list of its arrays.
    def start(seed: jax.Array, leaves: list) -> list:
        return jax.tree.leaves(start_whole(seed, data_tree.unflatten(leaves)))

    def advance(state: list, times: list, leaves: list) -> tuple[list, Any]:
        data = data_tree.unflatten(leaves)
        whole = jax.tree.unflatten(jax.tree.structure(start_whole.eval_shape(seed, data)), state)
        whole, draws = sampler.advance(whole, Clock(*times[:2]), times[2], data)
        return jax.tree.leaves(whole), draws

    def saved(function: Callable[..., Any], *arguments: Any) -> Any:
        role = f"{function.__name__}-{device.platform}"
        return caching.call_saved(function, arguments, role, method, data_tree)

    return _compile(
        jax.jit(lambda seed, data: saved(start, seed, jax.tree.leaves(data))),
        jax.jit(
            lambda state, clock, count, data: saved(advance, state, [*clock, count], jax.tree.leaves(data))
        ),
        np.zeros(2, np.uint32),
        shapes,
        device,
    )


@functools.lru_cache(_KEPT)
def for_lanes(method: Buildable, shapes: tuple, num_lanes: int, mesh: Mesh) -> Compiled:
    """A lane is one chain. Seeds and states have a leading axis of lanes, which is split over the mesh.

    The data are a pair: each lane's group, and the groups' data along a leading axis.
    """
    sampler, device = method.build(), mesh.local_devices[0]

    def over_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
        def on_device(own: Any, groups: jax.Array, shared: tuple, data: Any) -> Any:
            def lane(pair: tuple) -> Any:
                return function(
                    pair[0], *shared, jax.tree.map(lambda leaf: leaf[pair[1] if len(leaf) > 1 else 0], data)
                )

            # Batching fills a GPU. On a CPU it would only stop loops from being fused.
            return lax.map(lane, (own, groups)) if device.platform == "cpu" else jax.vmap(lane)((own, groups))

        specs = (Spec("lane"), Spec("lane"), Spec(), Spec())
        mapped = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=Spec("lane"), check_vma=False)
        return lambda own, *rest: mapped(own, rest[-1][0], rest[:-1], rest[-1][1])

    split, whole = NamedSharding(mesh, Spec("lane")), NamedSharding(mesh, Spec())
    start = jax.jit(over_lanes(sampler.start), in_shardings=whole, out_shardings=split)
    # Every process gets all draws.
    advance = jax.jit(
        over_lanes(sampler.advance), in_shardings=(split, whole, whole, whole), out_shardings=(split, whole)
    )
    # JAX 0.11 crashes in its default partitioner on these programs, and still has the older one.
    crashes = mesh.size > 1 and jax.__version_info__[:2] == (0, 11)
    with caching.setting("jax_use_shardy_partitioner", False) if crashes else contextlib.nullcontext():
        return _compile(start, advance, np.zeros((num_lanes, 2), np.uint32), shapes, device)


def _compile(start: Any, advance: Any, seeds: np.ndarray, shapes: tuple, device: jax.Device) -> Compiled:
    data, pool = jax.tree.unflatten(*shapes), ThreadPoolExecutor(2)
    # XLA refuses options that it does not know.
    options = _CPU_OPTIONS if device.platform == "cpu" and IS_TESTED_JAX else None
    with TRACING, jax.enable_x64(True), jax.default_device(device), caching.disk_cache():
        try:
            lowered = start.lower(seeds, data)
            starting = pool.submit(in_x64(lowered.compile), options)
            lowered = advance.lower(lowered.out_info, Clock(_COUNT, _COUNT), _COUNT, data)
            advancing = pool.submit(in_x64(lowered.compile), options)
            return Compiled(starting.result(), advancing.result())
        finally:
            # A compilation cannot be stopped, but Ctrl-C need not wait for it.
            pool.shutdown(wait=False)
