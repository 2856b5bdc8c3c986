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
    waits = marks(sites.keys() - held, layout.vectors)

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

    def loss(position: Position, point: Array, is_first: Array | bool = False) -> Array:
        position = position | unravel_free(point)
        # An intercept far from zero would be caught at the peak of its heavy-tailed prior.
        return jnp.where(is_first, program.log_prior_of_heights(position), 0) - program.log_density(position)

    directions = sorted(name for name in held if layout.roles[name] == DIRECTION)

    def climb(best: tuple[Position, Array, Array], turn: Array) -> tuple[tuple, None]:
        """No gradient leads to the other direction, so after a first climb each is turned for one more."""
        signs = {name: jnp.where(turn == index + 1, -1, 1) for index, name in enumerate(directions)}
        tried = best[0] | {name: sign * best[0][name] for name, sign in signs.items()}
        climbing = hoist(jax.value_and_grad(functools.partial(loss, tried)), free, jnp.array(False))
        mode, least = _descend(climbing, free, waits, 0 if is_standardised else _LINE_STEPS)
        return select(least < best[2], (tried, mode, least), best), None

    unclimbed = (position, free, jnp.array(jnp.inf, free.dtype))
    position, mode, least = lax.scan(climb, unclimbed, jnp.arange(len(directions) + 1))[0]

    def is_too_far(offset: Array) -> Array:
        """A typical draw lies about half a unit of log density per dimension below the mode."""
        return ~(loss(position, mode + offset) <= least + free.size) & (jnp.abs(offset).sum() > 1e-12)

    offset = lax.while_loop(is_too_far, lambda offset: offset / 2, jax.random.normal(scatter_key, free.shape))
    return position | unravel_free(mode + offset), found


def _descend(
    loss_and_gradient: Callable, point: Array, waits: np.ndarray, num_first: int
) -> tuple[Array, Array]:
    """Return the best point seen and its loss. Coordinates that wait take no part in the first steps.

    Rprop's steps grow and shrink geometrically, so units do not matter.
    """
    optimiser = optax.rprop(0.05, min_step_size=1e-15, max_step_size=1e15)
    fresh, worst = optimiser.init(point), jnp.array(jnp.inf, point.dtype)

    def step(state: tuple, count: Array) -> tuple[tuple, None]:
        if num_first:
            # The first steps have shrunk to nothing, so the rest begin anew, in proportion to what was found.
            best = state[2]
            state = select(
                count == num_first, (best, fresh, best, worst, jnp.where(waits, 1, abs(best) + 1e-12)), state
            )
        point, memory, best, least, unit = state
        loss, gradient = loss_and_gradient(point, is_first := count < num_first)
        best, least = jnp.where(loss < least, point, best), jnp.fmin(loss, least)
        update, memory = optimiser.update(
            jnp.where(is_first & waits, 0, jnp.sign(jnp.nan_to_num(gradient))), memory
        )
        return (
            jnp.where(jnp.isfinite(loss), point + unit * update, (point + best) / 2),
            memory,
            best,
            least,
            unit,
        ), None

    start = (point, fresh, point, worst, jnp.ones_like(point))
    return fuse(lambda: lax.scan(step, start, jnp.arange(num_first + _CLIMB_STEPS))[0][2:4])
