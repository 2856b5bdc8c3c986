"""The threshold prior: a Gaussian field cut at zero, so that slopes vanish over whole stretches."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp import markov
from constrained_gp.models.sites import Hyperparameter, Sites

NU = 1.5
NUM_KNOTS = 64
NUM_TRENDS = 3


class ThresholdField(NamedTuple):
    """``coef = tau * expm1(sharpness * max(0, latent)) / sharpness``, with `latent` linear in `normals`.

    The first `NUM_TRENDS` normals weigh fixed trends; the rest are a Matérn 3/2 field's innovations.
    """

    tau: Array
    sharpness: Array
    length_scale: Array
    normals: Array

    @property
    def num_knots(self) -> int:
        return len(self.normals) - NUM_TRENDS

    def recursion(self) -> markov.Recursion:
        return markov.recursion(self.num_knots, self.length_scale)

    def trends(self) -> Array:
        """A level, and a term for each end, where curves often start or finish steeply."""
        position = np.linspace(0, 1, self.num_knots)
        ends = 2 * np.exp(-np.stack([position, 1 - position], 1) / 0.1)
        return jnp.asarray(np.column_stack([np.ones(self.num_knots), ends]))

    def trend(self) -> Array:
        return self.trends() @ self.normals[:NUM_TRENDS]

    def latent(self) -> Array:
        return self.trend() + self.recursion().colour(self.normals[NUM_TRENDS:])

    def factor(self) -> Array:
        """The matrix that takes `normals` to `latent`."""
        return jnp.concatenate([self.trends(), self.recursion().cholesky()], 1)

    def coef(self) -> Array:
        return self.link(jnp.maximum(self.latent(), 0))

    def link(self, latent: Array) -> Array:
        """The coefficient where `latent` is positive, carried on smoothly below zero."""
        rise = jnp.expm1(self.sharpness * jnp.maximum(latent, 0)) / self.sharpness
        return self.tau * jnp.where(latent > 0, rise, latent)

    def unlink(self, signed: Array) -> tuple[Array, Array]:
        """Undo `link`, and return its derivative there too."""
        excess = self.sharpness * jnp.maximum(signed, 0)
        latent = jnp.where(signed > 0, jnp.log1p(excess / self.tau) / self.sharpness, signed / self.tau)
        return latent, self.tau + excess


def threshold(
    sites: Sites, num_knots: int, nu: Hyperparameter | None, length_scale: Hyperparameter | None
) -> Array:
    """Declare the prior's sites and return `coef`."""
    if nu is not None and (isinstance(nu, dist.Distribution) or nu != NU):
        raise ValueError(f"The threshold prior's nu is fixed at {NU}. Leave nu out, or choose another prior.")
    if length_scale is None:
        length_scale = dist.LogUniform(0.04, 1.5)
    size = NUM_TRENDS + num_knots
    field = ThresholdField(
        tau=sites.sample("tau", dist.HalfCauchy(2.0)),
        sharpness=sites.sample("sharpness", dist.LogNormal(0.0, 0.7)),
        length_scale=jnp.asarray(sites.hyperparameter("length_scale", length_scale), dtype=float),
        # The search for a mode starts above zero, where the data have a gradient.
        normals=sites.sample("normals", dist.Normal().expand([size]).to_event(1), start=np.eye(size)[0]),
    )
    return sites.coef(field)
