"""Samplers as pure functions, in the form that the runner compiles."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array, lax
from numpyro.infer import NUTS

from constrained_gp.inference.chain import ChainState
from constrained_gp.inference.kernel import EllipticalSlice
from constrained_gp.inference.program import Program, survey
from constrained_gp.inference.start import scattered_start

State = TypeVar("State")
Data = TypeVar("Data")
# Iterations between chances to stop, at most.
CHUNK = 100
# The forms of NUTS, with the greatest depths of their trees.
NUTS_DEPTHS = {"nuts": 10, "shallow": 6}


class Clock(NamedTuple):
    """What all chains share. Batched with them, it would make each do at every step what any does once."""

    done: Array | np.int64
    num_warmup: Array | np.int64
    stretch: Array | np.int64 = np.int64(1)  # of the limit on a trajectory's steps


class Sampler(NamedTuple, Generic[State, Data]):
    init: Callable[[Array, Data], State]
    step: Callable[[State, Clock, Data], State]
    record: Callable[[State], tuple]  # what is stored of a state
    finish: Callable[[tuple, Data], dict[str, Array]]  # from that, one draw of each site

    def start(self, seed: Array, data: Data) -> State:
        return self.init(jax.random.wrap_key_data(seed, impl="threefry2x32"), data)

    def advance(self, state: State, clock: Clock, count: Array, data: Data) -> tuple[State, dict[str, Array]]:
        """Take `count` iterations. Each one's draw is at its number modulo `CHUNK`.

        A place in a batch can affect rounding, so it must not depend on how the calls are cut.
        """

        def step(index: Array, carry: tuple[State, tuple]) -> tuple[State, tuple]:
            state = self.step(carry[0], clock._replace(done=(done := index + clock.done)), data)
            store = functools.partial(lax.dynamic_update_index_in_dim, index=done % CHUNK, axis=0)
            return state, jax.tree.map(store, carry[1], self.record(state))

        empty = jax.tree.map(lambda value: lax.broadcast(value, (CHUNK,)), self.record(state))
        state, recorded = lax.fori_loop(0, count, step, (state, empty))
        return state, jax.vmap(self.finish, (0, None))(recorded, data)


class Buildable(Hashable, Protocol):
    """Equal ones share compiled code."""

    def build(self) -> Sampler: ...


class Method(NamedTuple):
    """A kernel on a NumPyro program that takes one pytree."""

    model: Callable
    kernel: str = "elliptical"  # or "thorough", or a form of NUTS
    nuts_warmup: int = 0  # NUTS must know it when compiled
    unkept: tuple[str, ...] = ()  # sites to leave out

    def build(self) -> Sampler:
        is_nuts, thorough = self.kernel in NUTS_DEPTHS, self.kernel == "thorough"
        kernel = (
            NUTS(self.model, max_tree_depth=NUTS_DEPTHS[self.kernel])
            if is_nuts
            else EllipticalSlice(self.model, thorough=thorough)
        )

        def init(key: Array, data: object) -> ChainState:
            bound, own_key = functools.partial(self.model, data), jax.random.fold_in(key, 1)
            start = scattered_start(own_key, Program(bound, survey(bound)), is_standardised=True)[0]
            return kernel.init(key, self.nuts_warmup, start, (data,), {})

        def step(state: Any, clock: Clock, data: object) -> ChainState:
            if is_nuts:
                return kernel.sample(state, (data,), {})
            adaptation = state.adapt_state._replace(num_warmup=clock.num_warmup)
            return kernel.sample(
                state._replace(i=clock.done, adapt_state=adaptation), (data,), {}, clock.stretch
            )

        def record(state: Any) -> tuple:
            return state.z, {"diverging": state.diverging} if is_nuts else {}

        def finish(recorded: tuple, data: object) -> dict[str, Array]:
            sites = kernel.postprocess_fn((data,), {})(recorded[0]) | recorded[1]
            return {name: value for name, value in sites.items() if name not in self.unkept}

        return Sampler(init, step, record, finish)
