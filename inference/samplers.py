"""Samplers as pure functions, in the form that the runner compiles."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array, lax
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel

from constrained_gp.inference.kernel import EllipticalSlice
from constrained_gp.inference.program import Program, survey
from constrained_gp.inference.start import scattered_start

SAMPLERS = ("elliptical", "nuts")
# Iterations between chances to stop, at most.
CHUNK = 100


class Clock(NamedTuple):
    """What all chains share. Batched with them, it would make each do at every step what any does once."""

    done: Any
    num_warmup: Any


class Sampler(NamedTuple):
    init: Callable[[Array, Any], Any]  # (key, data) -> state
    step: Callable[[Any, Clock, Any], Any]  # (state, clock, data) -> state
    record: Callable[[Any], Any]  # state -> what is stored of it
    finish: Callable[[Any, Any], dict[str, Array]]  # (that, data) -> one draw of each site

    def start(self, seed: Array, data: Any) -> Any:
        return self.init(jax.random.wrap_key_data(seed, impl="threefry2x32"), data)

    def advance(self, state: Any, clock: Clock, count: Array, data: Any) -> tuple[Any, dict[str, Array]]:
        """Take `count` iterations. Each one's draw is at its number modulo `CHUNK`.

        A place in a batch can affect rounding, so it must not depend on how the calls are cut.
        """

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            state = self.step(carry[0], clock._replace(done=clock.done + index), data)
            store = functools.partial(
                lax.dynamic_update_index_in_dim, index=(clock.done + index) % CHUNK, axis=0
            )
            return state, jax.tree.map(store, carry[1], self.record(state))

        empty = jax.tree.map(lambda value: lax.broadcast(value, (CHUNK,)), self.record(state))
        state, recorded = lax.fori_loop(0, count, step, (state, empty))
        return state, jax.vmap(self.finish, (0, None))(recorded, data)


class Buildable(Hashable, Protocol):
    """Equal ones share compiled code."""

    def build(self) -> Sampler: ...


class Method(NamedTuple):
    """A kernel, by name, on a NumPyro program that takes one pytree."""

    model: Callable[[Any], None]
    kernel: str = "elliptical"
    nuts_warmup: int = 0  # NUTS must know it when compiled
    unkept: tuple[str, ...] = ()  # endings of the names of sites to leave out
    thorough: bool = False

    def build(self) -> Sampler:
        is_nuts = self.kernel == "nuts"
        kernel: MCMCKernel = (
            NUTS(self.model) if is_nuts else EllipticalSlice(self.model, thorough=self.thorough)
        )

        def init(key: Array, data: Any) -> Any:
            start = None
            if is_nuts:
                bound = functools.partial(self.model, data)
                start = scattered_start(jax.random.fold_in(key, 1), Program(bound, survey(bound)))[0]
            return kernel.init(key, self.nuts_warmup, start, (data,), {})

        def step(state: Any, clock: Clock, data: Any) -> Any:
            if not is_nuts:
                state = state._replace(
                    i=clock.done, adapt_state=state.adapt_state._replace(num_warmup=clock.num_warmup)
                )
            return kernel.sample(state, (data,), {})

        def finish(recorded: Any, data: Any) -> dict[str, Array]:
            sites = kernel.postprocess_fn((data,), {})(recorded[0]) | recorded[1]
            return {name: value for name, value in sites.items() if not name.endswith(self.unkept)}

        return Sampler(
            init, step, lambda state: (state.z, {"diverging": state.diverging} if is_nuts else {}), finish
        )
