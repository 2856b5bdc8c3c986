"""Runs chains of any NumPyro kernel in chunks, with code that is compiled once and kept."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel
from threadpoolctl import ThreadpoolController

from constrained_gp.inference.kernel import EllipticalSlice
from constrained_gp.inference.program import Program, survey
from constrained_gp.inference.start import scattered_start

SAMPLERS = ("elliptical", "nuts")
# Iterations between progress updates, and between chances to stop.
CHUNK = 100

# NumPyro's handlers are global, so only one thread may trace at a time.
_TRACING = threading.Lock()


class Sampler(NamedTuple):
    """Pure functions of a program's data."""

    init: Callable[[Array, Any], Any]  # (seed, data) -> state
    advance: Callable[[Any, Any, Any], tuple[Any, dict[str, Array]]]  # (state, count, data) -> state, draws


def sampler_for(model: Callable[[Any], None], method: str, num_warmup: int) -> Sampler:
    """Return the sampler of a program that takes one pytree. `advance` takes up to `CHUNK` iterations."""
    kernel: MCMCKernel = NUTS(model) if method == "nuts" else EllipticalSlice(model)

    def init(seed: Array, data: Any) -> Any:
        key, start = jax.random.wrap_key_data(seed, impl="threefry2x32"), None
        if method == "nuts":
            bound = functools.partial(model, data)
            start = scattered_start(jax.random.fold_in(key, 1), Program(bound, survey(bound)))[0]
        return kernel.init(key, num_warmup, start, (data,), {})

    def advance(state: Any, count: Array, data: Any) -> tuple[Any, dict[str, Array]]:
        def record(state: Any) -> tuple[Any, dict[str, Array]]:
            return state.z, {"diverging": state.diverging} if method == "nuts" else {}

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            state = kernel.sample(carry[0], (data,), {})
            store = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
            return state, jax.tree.map(store, carry[1], record(state))

        empty = jax.tree.map(lambda value: lax.broadcast(value, (CHUNK,)), record(state))
        state, (positions, extras) = lax.fori_loop(0, count, step, (state, empty))
        return state, jax.vmap(kernel.postprocess_fn((data,), {}))(positions) | extras

    return Sampler(init, advance)


@functools.lru_cache(maxsize=32)
def _compiled(
    model: Callable[[Any], None], method: str, num_warmup: int, tree: Any, leaves: tuple, device: Any
) -> Sampler:
    sampler, data = sampler_for(model, method, num_warmup), jax.tree.unflatten(tree, leaves)
    with _TRACING, jax.default_device(device), ThreadPoolExecutor(1) as pool:
        init = jax.jit(sampler.init).lower(np.zeros(2, np.uint32), data)
        compiling = pool.submit(_in_x64(init.compile))
        advance = jax.jit(sampler.advance).lower(init.out_info, np.int32(0), data).compile()
        return Sampler(compiling.result(), advance)


def _in_x64(function: Callable[..., Any]) -> Callable[..., Any]:
    """The precision setting belongs to a thread, so each worker sets its own."""

    def run(*args: Any) -> Any:
        with jax.enable_x64(True):
            return function(*args)

    return run


class Chains:
    """Chains that run on all cores in float64, and can be sampled on."""

    def __init__(
        self, model: Callable[[Any], None], data: Any, method: str, num_warmup: int, seeds: np.ndarray
    ) -> None:
        with jax.enable_x64(True):
            self._data = jax.device_put(data)
            leaves, tree = jax.tree.flatten(self._data)
            shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
            self._sampler = _compiled(model, method, num_warmup, tree, shapes, leaves[0].device)
        self._seeds = seeds
        self._states: list[Any] = [None] * len(seeds)

    def run(self, discard: int, keep: int, progress: Callable[[int], Any]) -> dict[str, np.ndarray]:
        """Advance every chain, and return the kept draws of each site as (chain, draw, ...)."""
        stop = threading.Event()

        def run_chain(index: int) -> dict[str, np.ndarray]:
            state, chunks = self._states[index], []
            if state is None:
                state = self._sampler.init(self._seeds[index], self._data)
            for first in (*range(-discard, 0, CHUNK), *range(0, keep, CHUNK)):
                if stop.is_set():
                    return {}
                count = min(CHUNK, (0 if first < 0 else keep) - first)
                state, draws = jax.block_until_ready(
                    self._sampler.advance(state, np.int32(count), self._data)
                )
                if first >= 0:
                    chunks.append({name: np.asarray(values)[:count] for name, values in draws.items()})
                progress(count)
            self._states[index] = state
            return combine(np.concatenate, chunks)

        # The matrices are small, so threads inside BLAS would only fight the chains for cores.
        with _thread_pools().limit(limits=1), ThreadPoolExecutor(os.cpu_count()) as pool:
            try:
                return combine(np.stack, list(pool.map(_in_x64(run_chain), range(len(self._states)))))
            finally:
                stop.set()


def combine(
    join: Callable[[list[np.ndarray]], np.ndarray], parts: Iterable[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Join each site's arrays."""
    return jax.tree.map(lambda *arrays: join(list(arrays)), *parts)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
