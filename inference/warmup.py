"""Learns the kernel's coordinates from recent draws and the program's curvature."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from constrained_gp.inference.curvature import Derivatives, Likelihood, derivatives, weighted_mean
from constrained_gp.inference.members import MemberShear
from constrained_gp.inference.program import Position
from constrained_gp.inference.target import Shear, Target
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.numerics.arrays import Tensor

HISTORY = 128
# The percentages of warm-up after which the coordinates are learnt again.
_REFITS = (0, 3, 7, 14, 25, 45, 75)


def is_refit(iteration: Array, num_warmup: Array) -> Array:
    return jnp.any(iteration == jnp.array(_REFITS) * num_warmup // 100)


def adaptation_rate(iteration: Array, num_warmup: Array) -> Array:
    """How fast step sizes change. It is zero after warm-up, so the chain is then exact."""
    return jnp.where(iteration < num_warmup, 0.03 + 0.6 * (1 - iteration / num_warmup) ** 2, 0)


def remember(history: Position, position: Position, iteration: Array) -> Position:
    """Write a position into a ring of the last `HISTORY`."""
    write = functools.partial(lax.dynamic_update_index_in_dim, index=iteration % HISTORY, axis=0)
    return jax.tree.map(write, history, position)


def learn(target: Target, history: Position, iteration: Array, given: Likelihood) -> tuple[Shear, list]:
    """Return the shear, and each block's surrogate, from the later draws so far."""
    recent = (iteration - jnp.arange(HISTORY)) % HISTORY <= iteration * 0.6
    weights = recent / recent.sum(dtype=float)

    mean = functools.partial(weighted_mean, weights)
    # Scores are averaged at the same spreads, as the effects that data fix.
    ratios = jax.vmap(lambda each: target.ratios(mean(history), target.own_sites(each)))(history)
    history = history | {name: history[name] * ratio[:, None] for name, ratio in ratios.items()}
    anchor, pairs = mean(history), zip(target.blocks, target.own_sites(history), strict=True)
    fields = [jax.vmap(functools.partial(target.field, anchor, block))(sites) for block, sites in pairs]
    coefs = [jax.vmap(block.coef)(own) for block, own in zip(target.blocks, fields, strict=True)]
    centres, (shared, plates, loose) = mean(coefs), derivatives(target, given, history, coefs, weights)

    def variance(part: Callable[[Position], Array], curvature: Array) -> Array:
        # Few draws say little, so a guess fades out as they come in.
        guess = 1 + jnp.where(jnp.abs(curvature) > 1e-30, 1 / jnp.abs(curvature), 0)
        return mean((jax.vmap(part)(history) - part(anchor)) ** 2) + guess * jnp.exp(-recent.sum()) + 1e-30

    def roots(
        part: Callable[[Position], Array], curvature: Array, floor: Tensor | float = 0.1
    ) -> tuple[Array, Array]:
        # The draws' own spread bounds directions in which the curvature vanishes.
        floors = floor / variance(part, jnp.diagonal(curvature, 0, -2, -1))
        return jnp.vectorize(_roots, signature="(n,n),(n)->(n,n),(n,n)")(curvature, floors)

    shears = {}
    for key, members in target.plates.items():
        if size := members.width:
            (gradient, curvature, cross), floor = plates[key], np.where(members.is_score, 1e-4, 0.1)
            inverse_root = roots(
                members.matrix, curvature[:, -size:, -size:] - np.diag(1.0 * members.is_score), floor
            )[1]
            shears[key] = MemberShear(
                gradient[:, -size:],
                inverse_root.mT @ inverse_root,
                curvature[:, -size:, :-size],
                cross[:, -size:],
            )
            plates[key], shared = _eliminate(
                plates[key], shared, members.cholesky(shears[key], jnp.ones(size))
            )

    first = len(shared.gradient) - len(target.coupled(anchor))
    of_coupled, pull = shared.curvature[first:, first:], shared.gradient[first:]
    root, inverse_root = roots(target.coupled, of_coupled)
    slopes, surrogates, starts = [], [], dict.fromkeys([None, *plates], 0)
    for block, own, centre in zip(target.blocks, fields, centres, strict=True):
        part = slice(starts[block.plate], starts[block.plate] + centre.shape[-1])
        (gradient, curvature, cross), starts[block.plate] = plates.get(block.plate or "", shared), part.stop
        cross = cross[..., part, first:]
        slope = -cross @ root @ root.T
        curvature = curvature[..., part, part] + cross @ slope.mT + slope @ (cross.mT + of_coupled @ slope.mT)
        likelihood = Quadratic(centre, gradient[..., part] + slope @ pull, _absolute(curvature))
        surrogates.append(block.learn(own, weights, likelihood))
        slopes.append(slope.reshape(centre.size, len(root)).T)
    # The curvature has no sampling error, so it gives the scale wherever the draws roughly agree.
    seen = variance(target.loose, loose)
    scale = jnp.sqrt(jnp.clip(1 / jnp.abs(loose), seen / 2, seen * 2))
    return Shear(anchor, centres, slopes, root, inverse_root, scale, shears), surrogates


def _eliminate(own: Derivatives, shared: Derivatives, cholesky: Array) -> tuple[Derivatives, Derivatives]:
    """Return the derivatives that hold when each member's last coordinates follow all the others."""
    count = own.gradient.shape[1] - cholesky.shape[1]
    parts = (own.gradient[:, count:, None], own.curvature[:, count:, :count], own.cross[:, count:])
    solved = solve_triangular(cholesky, jnp.concatenate(parts, 2), lower=True)
    pull, to_own, to_shared = jnp.split(solved, [1, 1 + count], 2)
    gradient = own.gradient[:, :count] - (to_own.mT @ pull)[..., 0]
    curvature = own.curvature[:, :count, :count] - to_own.mT @ to_own
    own = Derivatives(gradient, curvature, own.cross[:, :count] - to_own.mT @ to_shared)
    left = shared.curvature - jnp.einsum("mei,mej->ij", to_shared, to_shared)
    return own, Derivatives(shared.gradient - (to_shared * pull).sum((0, 1)), left, left)


def _roots(curvature: Array, floor: Array) -> tuple[Array, Array]:
    """Return a square root of the covariance that a curvature implies, and its inverse."""
    scale = lax.rsqrt(jnp.abs(jnp.diag(curvature)) + floor)
    values, vectors = jnp.linalg.eigh(scale[:, None] * curvature * scale)
    precisions = jnp.maximum(jnp.abs(values), (floor * scale**2) @ vectors**2)
    return scale[:, None] * vectors * lax.rsqrt(precisions), (vectors * jnp.sqrt(precisions)).T / scale


def _absolute(matrix: Array) -> Array:
    """Negative curvature is turned over. Cut to zero, it would let the gradient pull a Gaussian far away."""
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * jnp.abs(values)[..., None, :]) @ vectors.mT
