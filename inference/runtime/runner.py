"""Runs chains in float64, a chunk at a time, on one data set or on several of one signature."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import TypeAlias, TypeVar

import jax
import numpy as np

from constrained_gp._xla import hardware
from constrained_gp.inference.runtime import compiling
from constrained_gp.inference.runtime.isolation import single_threaded
from constrained_gp.inference.runtime.samplers import CHUNK, Buildable, Clock
from constrained_gp.numerics.arrays import Draws

Devices: TypeAlias = Sequence[jax.Device]
Progress: TypeAlias = Callable[[int], object]  # is told each number of iterations taken
Stages: TypeAlias = Sequence[list]  # each holds every group's data
Tree = TypeVar("Tree")

# A GPU takes about as long for a step of one chain as of thousands. It wins from this many for each core.
_CHAINS_WORTH_A_GPU = 12
_CHUNK_SECONDS = 0.3


def accelerators(devices: Devices | None, num_chains: int) -> Devices | None:
    """Return the devices to shard chains over, or None to run them in threads on the CPU."""
    if devices is not None or hardware.on_cpu():
        return devices
    if jax.config.values["jax_default_device"] is not None:
        return [hardware.default_device()]
    return jax.local_devices() if num_chains >= _CHAINS_WORTH_A_GPU * hardware.num_cores() else None


def cpu() -> jax.Device:
    return hardware.default_device() if hardware.on_cpu() else jax.local_devices(backend="cpu")[0]


def start_chains(
    method: Buildable, groups: list, seeds: np.ndarray, num_warmup: int, devices: Devices | None = None
) -> "Chains":
    """Return one chain for each seed on each group's data."""
    if devices := accelerators(devices, len(groups) * len(seeds)):
        return Shards(method, groups, seeds, num_warmup, devices)
    return Threads(method, groups, seeds, num_warmup)


class Chains(ABC):
    def __init__(self, groups: list, seeds: np.ndarray, num_warmup: int) -> None:
        self._groups, self._seeds, self._num_warmup, self._done = groups, seeds, num_warmup, 0

    def run(
        self, keep: int, progress: Progress, wanted: Sequence[int], easier: Stages = (), stretch: int = 1
    ) -> list[Draws]:
        """Return `keep` more draws (chain, draw, ...) for the `wanted` groups. The others are given up.

        The first call warms up. Each `CHUNK` of that sees the next of the `easier` groups, while they last.
        """
        end, self._stretch = max(self._done, self._num_warmup) + keep, stretch
        draws = self._run(end, progress, wanted, [*easier, self._groups])
        self._done = end
        return draws

    @abstractmethod
    def _run(self, end: int, progress: Progress, wanted: Sequence[int], stages: Stages) -> list[Draws]: ...

    def _chunks(self, end: int, timed: bool) -> Iterator[tuple[Clock, np.int64, slice | None]]:
        """Cut the iterations into calls, each with the place of any draws to keep among those it returns.

        If `timed`, each is brief, for Ctrl-C; the draws are the same.
        """
        done, warmup, length = self._done, self._num_warmup, 2 if timed else CHUNK
        while done < end:
            count = min(length, CHUNK - done % CHUNK, (warmup if done < warmup else end) - done)
            began, kept = time.perf_counter(), slice(done % CHUNK, done % CHUNK + count)
            yield (
                Clock(np.int64(done), np.int64(warmup), np.int64(self._stretch)),
                np.int64(count),
                None if done < warmup else kept,
            )
            done += count
            if timed:
                length = min(math.ceil(count * _CHUNK_SECONDS / (time.perf_counter() - began + 1e-9)), CHUNK)


class Threads(Chains):
    """Each chain runs alone, on the next free core."""

    def __init__(self, method: Buildable, groups: list, seeds: np.ndarray, num_warmup: int) -> None:
        self._sampler = compiling.compiled(method, compiling.signature(groups[0]), [device := cpu()])
        self._states: dict[tuple[int, int], object] = {}
        with jax.enable_x64(True):
            super().__init__(jax.device_put(groups, device), seeds, num_warmup)

    def _run(self, end: int, progress: Progress, wanted: Sequence[int], stages: Stages) -> list[Draws]:
        stop, chains = threading.Event(), range(len(self._seeds))

        @compiling.in_x64
        def run_chain(group: int, chain: int) -> Draws:
            state, chunks = self._states.get((group, chain)), []
            for clock, count, kept in self._chunks(end, timed=True):
                if stop.is_set():
                    return {}
                data = stages[min(int(clock.done) // CHUNK, len(stages) - 1)][group]
                state = self._sampler.start(self._seeds[chain], data) if state is None else state
                state, draws = jax.block_until_ready(self._sampler.advance(state, clock, count, data))
                if kept:
                    chunks.append({name: np.asarray(values)[kept] for name, values in draws.items()})
                progress(int(count))
            self._states[group, chain] = state
            return combine(np.concatenate, chunks)

        with single_threaded(), ThreadPoolExecutor(hardware.num_cores()) as pool:
            try:
                jobs = [[pool.submit(run_chain, group, chain) for chain in chains] for group in wanted]
                return [combine(np.stack, [job.result() for job in jobs.pop(0)]) for _ in wanted]
            finally:
                stop.set()


class Shards(Chains):
    """All chains step together, split evenly over devices, which may belong to several processes."""

    def __init__(
        self, method: Buildable, groups: list, seeds: np.ndarray, num_warmup: int, devices: Devices
    ) -> None:
        super().__init__(groups, seeds, num_warmup)
        # Spare groups and lanes repeat real ones, so that few shapes are compiled.
        self._capacity = 2 ** math.ceil(math.log2(len(groups)))
        lanes = np.arange(len(devices) * math.ceil(self._capacity * len(seeds) / len(devices)))
        self._lane_groups, self._lane_seeds = lanes // len(seeds) % self._capacity, seeds[lanes % len(seeds)]
        self._is_shared, self._state = len({device.process_index for device in devices}) > 1, None
        shapes = compiling.signature(self._stack(groups))
        self._sampler = compiling.compiled(method, shapes, devices, len(lanes))

    def _stack(self, groups: list) -> tuple:
        filled = [groups[index % len(groups)] for index in range(self._capacity)]
        return self._lane_groups, combine(np.stack, filled)

    def _run(self, end: int, progress: Progress, wanted: Sequence[int], stages: Stages) -> list[Draws]:
        chunks, num_chains, stacked = [], len(self._seeds), list(map(self._stack, stages))
        lanes = np.add.outer(np.multiply(wanted, num_chains), np.arange(num_chains))
        with jax.enable_x64(True), single_threaded():
            state = self._sampler.start(self._lane_seeds, stacked[0]) if self._state is None else self._state
            # Processes must make the same calls, so they cannot each go by their own timing.
            for clock, count, kept in self._chunks(end, timed=not self._is_shared):
                data = stacked[min(int(clock.done) // CHUNK, len(stages) - 1)]
                state, draws = jax.block_until_ready(self._sampler.advance(state, clock, count, data))
                if kept:
                    chunks.append({name: np.asarray(values)[lanes, kept] for name, values in draws.items()})
                progress(int(count) * lanes.size)
        self._state = state
        places = range(len(wanted))
        return [combine(np.hstack, [jax.tree.map(itemgetter(at), own) for own in chunks]) for at in places]


def combine(join: Callable[[list[np.ndarray]], np.ndarray], parts: Iterable[Tree]) -> Tree:
    """Join the matching arrays of several pytrees."""
    return jax.tree.map(lambda *arrays: join(list(arrays)), *parts)
