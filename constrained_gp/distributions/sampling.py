"""Draws from a normal on a box."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp.distributions import tilting


@functools.partial(jax.jit, static_argnames="count")
def draw(key: Array, cov: Array, low: Array, high: Array, count: int) -> Array:
    """Return `count` independent draws of N(0, cov) on the box, by rejection from the tilted proposal."""
    proposal = tilting.proposal(cov, low, high)
    batch = min(max(2 * count, 16), 1024)

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draws, filled = state
        key, subkey = jax.random.split(key)
        levels = jax.random.uniform(subkey, (len(low) + 1, batch), cov.dtype, minval=jnp.finfo(cov.dtype).eps)
        points, log_weights = tilting.transform(proposal, levels[1:])
        # A NaN weight counts as accepted, so that bad input ends the loop and shows in the draws.
        accepted = ~(jnp.log(levels[0]) > log_weights - proposal.log_bound)
        slots = jnp.where(accepted, filled + jnp.cumsum(accepted) - 1, count)
        return key, draws.at[slots].set(points, mode="drop"), filled + accepted.sum()

    start = (key, jnp.zeros((count, len(low)), cov.dtype), jnp.array(0))
    return lax.while_loop(lambda state: state[2] < count, propose, start)[1]
