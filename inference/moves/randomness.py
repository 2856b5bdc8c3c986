"""Random numbers for a whole loop, drawn before it starts so that the loop can be fused."""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def normals_and_uniforms(key: Array, steps: int, normals: int, uniforms: int) -> tuple[Array, Array]:
    """Return one row of standard normals and one of uniforms on (0, 1) for each step."""
    edge = jnp.finfo(jnp.result_type(float)).eps
    levels = jax.random.uniform(key, (steps, normals + uniforms), minval=edge)
    return math.sqrt(2) * jax.lax.erf_inv(2 * levels[:, :normals] - 1), levels[:, normals:]


def acceptance(log_ratio: Array) -> Array:
    """Return the Metropolis acceptance probability. NaN rejects."""
    return jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))


def select(accept: Array, proposed: Tree, current: Tree) -> Tree:
    """Choose between two pytrees."""
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, current)
