"""Where chains begin: scattered around a mode."""

import functools
from collections.abc import Callable, Container, Iterable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro import handlers

from constrained_gp._xla import fuse, hoist
from constrained_gp.inference.moves.randomness import select
from constrained_gp.inference.program import Position, Program, at_start, latent_sites, unconstrained
from constrained_gp.models.sites import DIRECTION, TAG

_LINE_STEPS, _CLIMB_STEPS = 300, 150
_TRIES = 100


def scattered_start(key: Array, program: Program, is_standardised: bool = False) -> tuple[Position, Array]:
    """Return an unconstrained position, and whether the density there is finite.

    A curve's hyperparameters are drawn at random and held, since their joint mode with the field
    is degenerate. Each chain therefore climbs to a mode of its own. Unless the data are standardised, it
    first finds their level and size with the fields held too, or a curve would bend to make up for those.
    """
    search_key, scatter_key = jax.random.split(key)
    sites, layout = latent_sites(handlers.trace(at_start(program.model)).get_trace()), program.layout
    flat, unravel = ravel_pytree({name: unconstrained(site) for name, site in sites.items()})
    held = {name for name in layout.roles if name not in layout.vectors and sites[name]["infer"][TAG].held}

    def marks(names: Iterable[str], marked: Container[str]) -> np.ndarray:
        each = [np.full(layout.shapes[name].size, name in marked) for name in sorted(names)]
        return np.concatenate([np.zeros(0, bool), *each])

    # Noise in a field would make it rough, and slow the climb.
    reach = ~marks(sites, layout.roles.keys() - held)
    waits = marks(sites.keys() - held, layout.vectors) * (0 if is_standardised else _LINE_STEPS)

    def guess(attempt: Array) -> Array:
        noise = jax.random.uniform(jax.random.fold_in(search_key, attempt), flat.shape, minval=-1, maxval=1)
        return flat + noise * (reach / 2 + attempt / 20)

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point = guess(state[0])
        return state[0] + 1, point, jnp.isfinite(program.log_density(unravel(point)))

    first = (jnp.array(0), flat, jnp.array(False))
    _, point, found = lax.while_loop(lambda state: ~state[2] & (state[0] < _TRIES), retry, first)
    position = unravel(point)
    free, unravel_free = ravel_pytree({name: value for name, value in position.items() if name not in held})

    def loss(position: Position, point: Array) -> Array:
        return -program.log_density(position | unravel_free(point))

    directions = sorted(name for name in held if layout.roles[name] == DIRECTION)

    def climb(best: tuple[Position, Array, Array], turn: Array) -> tuple[tuple, None]:
        """No gradient leads to the other direction, so after a first climb each is turned for one more."""
        signs = {name: jnp.where(turn == index + 1, -1, 1) for index, name in enumerate(directions)}
        tried = best[0] | {name: sign * best[0][name] for name, sign in signs.items()}
        mode, least = _descend(hoist(jax.value_and_grad(functools.partial(loss, tried)), free), free, waits)
        return select(least < best[2], (tried, mode, least), best), None

    unclimbed = (position, free, jnp.array(jnp.inf, free.dtype))
    position, mode, least = lax.scan(climb, unclimbed, jnp.arange(len(directions) + 1))[0]

    def is_too_far(offset: Array) -> Array:
        """A typical draw lies about half a unit of log density per dimension below the mode."""
        return ~(loss(position, mode + offset) <= least + free.size) & (jnp.abs(offset).sum() > 1e-12)

    offset = lax.while_loop(is_too_far, lambda offset: offset / 2, jax.random.normal(scatter_key, free.shape))
    return position | unravel_free(mode + offset), found


def _descend(loss_and_gradient: Callable, point: Array, waits: np.ndarray) -> tuple[Array, Array]:
    """Return the best point seen and its loss. Each coordinate first `waits` for some steps.

    Rprop's steps grow and shrink geometrically, so units do not matter.
    """
    optimiser = optax.rprop(0.05, min_step_size=1e-15, max_step_size=1e15)

    def step(state: tuple, count: Array) -> tuple[tuple, None]:
        point, memory, best, least = state
        loss, gradient = loss_and_gradient(point)
        best, least = jnp.where(loss < least, point, best), jnp.fmin(loss, least)
        signs = jnp.where(count < waits, 0, jnp.sign(jnp.nan_to_num(gradient)))
        update, memory = optimiser.update(signs, memory)
        return (jnp.where(jnp.isfinite(loss), point + update, (point + best) / 2), memory, best, least), None

    start = (point, optimiser.init(point), point, jnp.array(jnp.inf, point.dtype))
    return fuse(lambda: lax.scan(step, start, np.arange(waits.max(initial=0) + _CLIMB_STEPS))[0][2:])
