"""An unknown symmetric error: a symmetrised Dirichlet-process mixture of normals.

Each atom has a weight, a location z and a scale s, and stands for half of N(z, s^2) and half of
N(-z, s^2). Weights break a stick with concentration 1. Locations and log scales are truncated normals.

Reference: Chae, Lin and Dunson, Bayesian sparse linear regression with unknown symmetric error.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import ndtri

from constrained_gp.numerics.arrays import Tensor, Values, namespace

NUM_ATOMS = 12
# The last atom takes the weight of all that the truncation drops. Past this, the cap binds.
MAX_LAST_WEIGHT = 0.02


class Truncated(NamedTuple):
    """A normal law on an interval."""

    mean: Tensor | float
    spread: Tensor | float
    low: Tensor | float
    high: Tensor | float


class AtomLaw(NamedTuple):
    """The law of an atom, for errors of about `scale`. Its own lies between `narrowest` and `widest`.

    Narrow atoms and distant ones are rare, since they let spare columns fit a few rows by chance.
    """

    scale: Tensor | float
    narrowest: Tensor | float
    widest: Tensor | float

    @staticmethod
    def around(scale: float, largest: float, tied: bool = False) -> "AtomLaw":
        """The law for errors of about this `scale`, and up to `largest`.

        If responses are `tied`, a narrow atom on them could explain them by itself, and hide every column.
        """
        return AtomLaw(scale, (0.8 if tied else 0.07) * scale, max(10 * scale, largest))

    def locations(self) -> Truncated:
        return Truncated(0.0, 0.6 * self.scale, 0.0, 5 * self.scale)

    def log_scales(self) -> Truncated:
        middle, top = jnp.log(self.scale), jnp.log(self.widest)
        return Truncated(middle, 0.3 * (top - middle), jnp.log(self.narrowest), top)


class Mixture(NamedTuple):
    """Atoms run along the last axis. Any leading axes are those of the errors, less their last."""

    weights: Tensor
    locations: Tensor
    scales: Tensor

    @staticmethod
    def of(sites: Values) -> "Mixture":
        return Mixture(*(sites[name] for name in Mixture._fields))

    def components(self, errors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each normal's density over a common factor, the log of that, and each normal's score.

        The normals run along the last axis but one: all atoms, and then their mirror images.
        """
        xp = namespace(self.scales)
        weights, centres, scales = (part[..., None] for part in self.normals())
        standard = (errors[..., None, :] - centres) * (1 / scales)
        logs = xp.log(weights / scales / math.sqrt(2 * math.pi) + 1e-300) - standard**2 / 2
        top = logs.max(-2)
        return xp.exp(logs - top[..., None, :]), top, standard * (1 / scales)

    def log_density_and_score(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        """The score is minus the derivative of the log density."""
        parts, top, scores = self.components(errors)
        total = parts.sum(-2)
        return top + namespace(top).log(total), (parts * scores).sum(-2) / total

    def information(self) -> Tensor:
        """The Fisher information of one error about its centre, by quadrature over each atom."""
        nodes, masses = np.polynomial.hermite_e.hermegauss(6)
        errors = self.locations[:, None] + self.scales[:, None] * nodes
        scores = self.log_density_and_score(errors.ravel())[1].reshape(errors.shape)
        return self.weights @ scores**2 @ (masses / masses.sum())

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        """Turn uniform draws into errors: each picks a normal, and what is left of it the quantile."""
        weights, centres, scales = self.normals()
        ends = np.cumsum(weights, -1)
        chosen = sum(uniforms > ends[..., [at]] for at in range(ends.shape[-1] - 1))
        parts = (ends, weights, centres, scales)
        end, weight, centre, scale = (np.take_along_axis(part, np.asarray(chosen), -1) for part in parts)
        return centre + scale * ndtri(np.clip((end - uniforms) / weight, 1e-12, 1 - 1e-12))

    def variance(self) -> Tensor:
        return (self.weights * (self.locations**2 + self.scales**2)).sum(-1)

    def normals(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, centres and scales of all atoms, and then of their mirror images."""
        xp, (weights, locations, scales) = namespace(self.scales), self
        return xp.tile(weights / 2, 2), xp.concatenate([locations, -locations], -1), xp.tile(scales, 2)


def break_stick(breaks: Tensor) -> Tensor:
    """Return the weights that result when each atom but the last takes its share of what is left."""
    xp = namespace(breaks)
    return xp.append(breaks, 1) * xp.exp(xp.cumsum(xp.pad(xp.log1p(-breaks), (1, 0))))


def declare(num_atoms: int, law: AtomLaw) -> Mixture:
    """Declare the mixture's sites in a NumPyro program."""

    def sample(name: str, part: Truncated) -> Tensor:
        normal = dist.TruncatedNormal(part.mean, part.spread, low=part.low, high=part.high)
        return numpyro.sample(name, normal.expand([num_atoms]).to_event(1))

    breaks = numpyro.sample("breaks", dist.Uniform(0.0, 1.0).expand([num_atoms - 1]).to_event(1))
    return Mixture(
        numpyro.deterministic("weights", break_stick(breaks)),
        sample("locations", law.locations()),
        numpyro.deterministic("scales", jnp.exp(sample("log_scales", law.log_scales()))),
    )
