"""Makes new entries for one group, where too few of the library's fit it.

Copies of those that do take preconditioned Crank-Nicolson steps (Cotter et al. 2013) in their normals, with
the prior times a power of `Score` as the target.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from constrained_gp import _xla
from constrained_gp.inference.library.entries import Draw
from constrained_gp.inference.library.weights import Doses, Guide, Score, Sums, View
from constrained_gp.numerics.arrays import Tensor, Values, namespace

MAX_STEPS = 24  # in a round
BATCH = 256  # so that a step's arrays stay in the processor's cache
_SUPPLY = 2**21
# The reference follows the entries in directions where their variance, 1 in the prior, is outside these.
_NARROW, _WIDE = 0.45, 1.8


class Reference(NamedTuple):
    """A normal law that the steps leave as it is."""

    mean: Tensor
    root: Tensor  # of its covariance
    inverse_root: Tensor

    @staticmethod
    def of(normals: np.ndarray) -> "Reference":
        """The prior, reshaped where a population (entry, normal) clearly differs from it."""
        centred = normals - (mean := normals.mean(0))
        variances, axes = np.linalg.eigh(centred.T @ centred / len(normals))
        differs = (variances < _NARROW) | (variances > _WIDE)
        spreads = np.sqrt(np.where(differs, np.maximum(variances, 1e-4), 1))
        return Reference(mean[:, None], axes * spreads @ axes.T, axes / spreads @ axes.T)


class Walk(NamedTuple):
    normals: Tensor  # (normal, entry)
    reference: Reference
    power: np.float32  # of the score
    tilt: np.float32  # the power of the length scale that the target is divided by
    step_size: np.float32
    num_steps: np.int32
    places: Tensor  # in the supply of random numbers, for each step
    sums: Sums
    guide: Guide


class Moved(NamedTuple):
    normals: Tensor
    before: Tensor  # (feature, entry): the score, the length scale and the shape
    after: Tensor
    acceptance: Tensor


def log_length(draw: Draw, sites: Values) -> Any:
    """A pool ignores the length scale: waiting for it would take long, and a pool is approximate anyway."""
    return namespace(sites["length_scale"]).log(sites["length_scale"]) * (not draw.is_pooled)


class Move(NamedTuple):
    draw: Draw

    def __call__(self, shared: tuple[Doses, Array], walk: Walk) -> Moved:
        (doses, supply), (mean, root, inverse_root), model = shared, walk.reference, self.draw.model
        (count, size), cuts = walk.normals.shape, np.linspace(0, len(doses.knots), 14)[1:-1, None]

        def step(number: Array, state: tuple) -> tuple:
            (white, log_ratio, features), before, accepted = state
            random = lax.dynamic_slice_in_dim(supply, walk.places[number], (count + 2) * size).reshape(
                -1, size
            )
            # Step 0 only evaluates the start. Sizes vary, since entries that fit closely need short steps.
            length = jnp.where(number > 0, jnp.minimum(walk.step_size * 8 ** -ndtr(random[-1]), 1), 0)
            length, rest = _xla.barrier((length, jnp.sqrt(1 - length**2)))
            proposed = _xla.barrier(rest * white + length * random[:-2])
            sites = self.draw(normals := mean + root @ proposed, doses.knots)
            score = Score(model)(View.of(model, sites, doses), (walk.sums, walk.guide))
            slowest = log_length(self.draw, sites)
            ratio = (
                walk.power * score - walk.tilt * slowest + ((proposed**2).sum(0) - (normals**2).sum(0)) / 2
            )
            shape = (
                (np.arange(len(doses.knots)) < cuts) @ sites["steps"].T / (abs(sites["steps"]).sum(1) + 1e-9)
            )
            accept = _xla.barrier((number == 0) | (jnp.log(ndtr(random[-2])) < ratio - log_ratio))
            pairs = zip(
                (proposed, ratio, jnp.vstack([score, slowest, shape])),
                (white, log_ratio, features),
                strict=True,
            )
            new = tuple(jnp.where(accept, *pair) for pair in pairs)
            return new, jnp.where(number == 0, new[2], before), accepted + (number > 0) * accept.mean()

        features = jnp.zeros((len(cuts) + 2, size))
        start = (inverse_root @ (walk.normals - mean), features[0], features), features, jnp.zeros(())
        (white, _, after), before, accepted = lax.fori_loop(0, walk.num_steps + 1, step, start)
        return Moved(mean + root @ white, before, after, accepted / walk.num_steps)


@functools.lru_cache(1)
def supply(seed: int) -> np.ndarray:
    """Normals that steps read from random places, since drawing them afresh would double a step's time."""
    half = np.random.default_rng([seed, 2]).standard_normal(_SUPPLY // 2, np.float32)
    return np.append(half, -half)


def places(rng: np.random.Generator, normals: np.ndarray) -> np.ndarray:
    return rng.integers(_SUPPLY - 2 * normals.size, size=MAX_STEPS + 1, dtype=np.int32)
