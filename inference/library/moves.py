"""Makes new entries for one group, where too few of the library's fit it.

Copies of those that do take preconditioned Crank-Nicolson steps (Cotter et al. 2013) in their normals, with
the prior times `Score` as the target. They end up distributed as the entries that a search would pick.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from constrained_gp import _xla
from constrained_gp.inference.library.entries import Draw
from constrained_gp.inference.library.shares import evenly
from constrained_gp.inference.library.weights import Doses, Guide, Score, Sums, View
from constrained_gp.numerics.arrays import Tensor

MAX_STEPS = 24  # in a round
_SUPPLY = 2**21
# A direction in which the entries vary by less than this, where the prior has 1, takes shorter steps.
_NARROW = 0.45
# A population has not settled if a round moves its mean by this many standard deviations.
_DRIFT = 0.15
_TRUSTED = 200


class Reference(NamedTuple):
    """A normal law that the steps leave as it is."""

    mean: Tensor
    root: Tensor  # of its covariance
    inverse_root: Tensor

    @staticmethod
    def of(normals: np.ndarray, is_diverse: bool) -> "Reference":
        """The prior, narrowed where a diverse population (entry, normal) is narrow."""
        centred, identity = normals - (mean := normals.mean(0)), np.eye(normals.shape[1], dtype="f")
        variances, axes = np.linalg.eigh(centred.T @ centred / len(normals) if is_diverse else identity)
        spreads = np.sqrt(np.where(variances < _NARROW, np.maximum(variances, 1e-4), 1))
        return Reference(is_diverse * mean[:, None], axes * spreads @ axes.T, axes / spreads @ axes.T)


class Walk(NamedTuple):
    normals: Tensor  # (normal, entry)
    reference: Reference
    power: np.float32  # of the score
    step_size: np.float32
    num_steps: np.int32
    places: Tensor  # in the supply of random numbers, for each step
    sums: Sums
    guide: Guide


class Moved(NamedTuple):
    normals: Tensor
    scores: Tensor
    before: Tensor  # (feature, entry): the score, the length scale and the shape
    after: Tensor
    acceptance: Tensor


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
            ratio = walk.power * score + ((proposed**2).sum(0) - (normals**2).sum(0)) / 2
            shape = (
                (np.arange(len(doses.knots)) < cuts) @ sites["steps"].T / (abs(sites["steps"]).sum(1) + 1e-9)
            )
            # Waiting for it would nearly treble a pool's time, and a pool is approximate in any case.
            slowest = jnp.log(sites["length_scale"]) * (not self.draw.is_pooled)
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
        return Moved(mean + root @ white, after[0], before, after, accepted / walk.num_steps)


@functools.lru_cache(1)
def supply(seed: int) -> np.ndarray:
    """Normals that steps read from random places, since drawing them afresh would double a step's time."""
    half = np.random.default_rng([seed, 2]).standard_normal(_SUPPLY // 2, np.float32)
    return np.append(half, -half)


def places(rng: np.random.Generator, normals: np.ndarray) -> np.ndarray:
    return rng.integers(_SUPPLY - 2 * normals.size, size=MAX_STEPS + 1, dtype=np.int32)


class Memory:
    """How much error a population still inherits from the entries that it was copied from."""

    def __init__(self, ancestors: np.ndarray, ess: float) -> None:
        self._ancestors, self._error = ancestors, np.array(1 / ess)

    def copied(self, index: np.ndarray, ess: float) -> None:
        self._ancestors, self._error = self._ancestors[index], self._error + 1 / ess

    def after(self, before: np.ndarray, after: np.ndarray) -> float:
        """Take in a round of steps. Returns what the copying adds to the reciprocal of the effective size."""
        old, new = (own - own.mean(1, keepdims=True) for own in (before, after))
        # A part of the shape may be the same in every draw. But if the scores are, nothing has moved.
        spreads, drift = np.maximum(new.std(1), 1e-3), abs(after.mean(1) - before.mean(1))
        correlations = np.clip((new.var(1) - (new - old).var(1) / 2) / spreads**2, 0, 1)
        self._error = self._error * correlations**2
        # That assumes a steady loss of memory. The spread between families (Lee and Whiteley 2018) does not.
        starts = np.flatnonzero(np.diff(self._ancestors, prepend=-1))
        families = (np.add.reduceat(new, starts, 1) ** 2).sum(1) / (new.shape[1] * spreads) ** 2
        import os
        if 'V' in os.environ: print(f'   err {self._error.max():.4f} fam {families.max():.4f}@{families.argmax()} F {1/np.sum((np.diff(starts,append=new.shape[1])/new.shape[1])**2):.0f} drift {(drift/spreads).max():.2f}@{(drift/spreads).argmax()} corr {correlations[0]:.2f} {correlations[1]:.2f} {correlations[2:].max():.2f} ell {after[1].mean():.2f} {after[1].std():.2f} score {after[0].mean():.1f}')
        is_settled = spreads[0] > 1e-3 and np.all(drift < _DRIFT * spreads)
        return float(max(self._error.max(), families.max() - 1 / new.shape[1])) if is_settled else 1.0


def tempered(scores: np.ndarray, most: float, ess: float, count: int, offset: float):
    """Return the greatest power of the scores, up to `most`, that leaves this effective size."""
    scores = np.fmax(scores - np.nanmax(scores), -1e9)
    power = most
    while (found := (shares := np.exp(np.maximum(power * scores, -35))).sum() ** 2 / (shares @ shares)) < ess:
        power *= 0.8
    running = np.cumsum(shares, dtype=float)
    return power, running.searchsorted(evenly(running[-1], count, offset)), found
