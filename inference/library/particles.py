"""A population of entries on its way from the prior to one group's posterior.

Reference: Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers.
"""

import numpy as np

from constrained_gp.inference.library import moves
from constrained_gp.inference.library.shares import evenly

_FOLDS = 4
_TARGET_ACCEPTANCE = 0.22
# A population has not settled if a round moves its mean by this many standard deviations.
_DRIFT = 0.15
# The score and the length scale, which are not the curve, may have this many times its Monte Carlo variance.
_LENIENCE = 2
# Rough curves fit well only late, and are hard to reach, so until then they are favoured.
_TILT = 0.75


class Particles:
    """They follow the prior, times the score to `power`, over the length scale to `tilt`.

    Those with one ancestor, a family, adjoin.
    """

    def __init__(self, normals: np.ndarray, ancestors: np.ndarray, error: float) -> None:
        self.normals, self.power, self.tilt = normals[ancestors].astype(np.float32), 1.0, 0.0
        self.inherited = 1.0  # what copying has added to the reciprocal of their effective number
        self._ancestors, self._errors, self._step_size = ancestors, np.array(error), 0.6
        self._error, self._num_rounds = error, 0  # the greatest of those, and the rounds at the posterior
        self._scores = self._log_lengths = np.zeros(len(ancestors), np.float32)

    @staticmethod
    def tempered(
        normals: np.ndarray, scores: np.ndarray, log_lengths: np.ndarray, count: int, rng: np.random.Generator
    ) -> "Particles":
        """Start from a library in which few entries fit."""
        power, ancestors, ess = _temper(scores, 0.0, count, rng, -_TILT * log_lengths)
        particles = Particles(normals, ancestors, 1 / ess)
        particles.power, particles.tilt = power, _TILT * bool(log_lengths.any())
        return particles

    def log_ratios(self) -> np.ndarray:
        """Of their law to the prior."""
        return self.power * self._scores - self.tilt * self._log_lengths

    def is_slow(self, tolerance: float, num_rounds: float) -> bool:
        """Whether so many rounds would not do, if the error falls as their reciprocal."""
        return self._error * self._num_rounds > tolerance * num_rounds

    def num_families(self) -> float:
        """The effective number."""
        return float(1 / np.sum((np.unique(self._ancestors, return_counts=True)[1] / len(self.normals)) ** 2))

    def walks(self, num_steps: int, rough: tuple, rng: np.random.Generator) -> list[moves.Walk]:
        """Return a round of steps, in batches.

        Each fold's reference comes from the others. One that had seen a rare particle would drive it away.
        """
        folds, walks = np.split(self.normals, _FOLDS), []
        (power, tilt, size), steps = (
            np.array([self.power, self.tilt, self._step_size], "f"),
            np.int32(num_steps),
        )
        for at, fold in enumerate(folds):
            reference = moves.Reference.of(np.vstack(folds[:at] + folds[at + 1 :]))
            batches = (np.ascontiguousarray(own.T) for own in np.split(fold, len(fold) // moves.BATCH))
            walks += [
                moves.Walk(own, reference, power, tilt, size, steps, moves.places(rng, own), *rough)
                for own in batches
            ]
        return walks

    def take(self, moved: moves.Moved, rng: np.random.Generator) -> None:
        """Take in a round of steps. Then raise the power, or failing that lower the tilt, and resample."""
        normals, before, after, acceptance = map(np.asarray, moved)
        self.normals, self._scores, self._log_lengths = normals.T, after[0], after[1]
        self._step_size = min(self._step_size * (acceptance.mean() + 0.1) / (_TARGET_ACCEPTANCE + 0.1), 4)
        self._error, is_settled = self._forget(before, after)
        if self.power < 1:
            self.power, index, ess = _temper(self._scores, self.power, len(self.normals), rng)
        elif self.tilt:
            share, index, ess = _temper(self.tilt * self._log_lengths, 0.0, len(self.normals), rng)
            self.tilt *= 1 - share
        else:
            self.inherited, self._num_rounds = self._error if is_settled else 1.0, self._num_rounds + 1
            return
        self.normals, self._ancestors = self.normals[index], self._ancestors[index]
        self._scores, self._log_lengths = after[:2, index]
        self._errors = self._errors + 1 / ess

    def _forget(self, before: np.ndarray, after: np.ndarray) -> tuple[float, bool]:
        old, new = (own - own.mean(1, keepdims=True) for own in (before, after))
        # A part of the shape may be the same in every draw. But if the scores are, nothing has moved.
        spreads, drift = np.maximum(new.std(1), 1e-3), abs(after.mean(1) - before.mean(1))
        correlations = np.clip((new.var(1) - (new - old).var(1) / 2) / spreads**2, 0, 1)
        self._errors = self._errors * correlations**2
        # That assumes a steady loss of memory. The spread between families (Lee and Whiteley 2018) does not.
        totals = np.add.reduceat(new, np.flatnonzero(np.diff(self._ancestors, prepend=-1)), 1)
        errors = np.maximum(
            self._errors, (totals**2).sum(1) / (new.shape[1] * spreads) ** 2 - 1 / new.shape[1]
        )
        is_settled = spreads[0] > 1e-3 and np.all(drift < _DRIFT * spreads)
        return float(max(errors[:2].max() / _LENIENCE, errors[2:].max())), bool(is_settled)


def _temper(
    scores: np.ndarray, power: float, count: int, rng: np.random.Generator, base: np.ndarray | float = 0.0
) -> tuple[float, np.ndarray, float]:
    """Raise the power towards 1, so far as leaves `count / 2` effective entries, and choose `count` of them.

    Returns the new power, their places, and their effective number. `base` is added to the log weights.
    """
    scores, rise = np.fmax(scores - np.fmax.reduce(scores), -1e9), 1 - power
    while True:
        shares = np.exp(np.maximum(rise * scores + base, -35))
        if (ess := shares.sum() ** 2 / (shares @ shares)) >= count / 2 or rise < 1e-12:
            running = np.cumsum(shares, dtype=float)
            index = running.searchsorted(evenly(running[-1], count, rng.random()))
            return 1.0 if rise == 1 - power else power + rise, index, float(ess)
        rise *= 0.8
