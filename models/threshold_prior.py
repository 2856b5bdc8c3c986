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
NUM_TRENDS = 4
_LEVEL_MEAN, _LEVEL_SPREAD = 0.7, 1.3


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

    def trend(self) -> Array:
        return _trends(self.num_knots) @ (self._trend_scales() * self.normals[:NUM_TRENDS])

    def latent(self) -> Array:
        return self.trend() + self.recursion().colour(self.normals[NUM_TRENDS:])

    def factor(self) -> Array:
        """The matrix that takes `normals` to `latent`."""
        return jnp.concatenate(
            [_trends(self.num_knots) * self._trend_scales(), self.recursion().cholesky()], 1
        )

    def coef(self) -> Array:
        return self.tau * self.unit_coef()

    def unit_coef(self) -> Array:
        """The coefficients at ``tau = 1``."""
        # The prior rarely reaches the cap. Past it, float32 would overflow.
        return jnp.expm1(jnp.clip(self.sharpness * self.latent(), 0, 40)) / self.sharpness

    def link(self, latent: Array) -> Array:
        """The coefficient where `latent` is positive, carried on below zero. Uncapped, so invertible."""
        rise = jnp.expm1(self.sharpness * jnp.maximum(latent, 0)) / self.sharpness
        return self.tau * jnp.where(latent > 0, rise, latent)

    def unlink(self, signed: Array) -> tuple[Array, Array]:
        """Undo `link`, and return its derivative there too."""
        excess = self.sharpness * jnp.maximum(signed, 0)
        latent = jnp.where(signed > 0, jnp.log1p(excess / self.tau) / self.sharpness, signed / self.tau)
        return latent, self.tau + excess

    def _trend_scales(self) -> Array:
        # All but the level fade out at the longest length scales, which leaves a straight line.
        fade = 1 / (1 + (self.length_scale / 5) ** 2)
        return jnp.where(np.arange(NUM_TRENDS) == 0, 1, fade)


def _trends(num_knots: int) -> np.ndarray:
    """A level, a tilt, and a logarithm from each end. Through the link they give exponentials and powers."""
    position = np.linspace(0, 1, num_knots)
    end = 1.2 * np.log(0.52 / (position + 0.02)) / np.log(26)
    return np.column_stack([np.full(num_knots, _LEVEL_SPREAD), 2 * position - 1, end, end[::-1]])


def threshold(
    sites: Sites, num_knots: int, nu: Hyperparameter | None, length_scale: Hyperparameter | None
) -> Array:
    """Declare the prior's sites and return `coef`."""
    if nu is not None and (isinstance(nu, dist.Distribution) or nu != NU):
        raise ValueError(f"The threshold prior's nu is fixed at {NU}. Leave nu out, or choose another prior.")
    # Chains start flexible and above zero: from a straight or flat start, noise can absorb the curve.
    if length_scale is None:
        length_scale = sites.sample("length_scale", dist.LogUniform(0.04, 100.0), start=0.15)
    else:
        length_scale = sites.hyperparameter("length_scale", length_scale)
    means = np.pad([_LEVEL_MEAN / _LEVEL_SPREAD], (0, NUM_TRENDS + num_knots - 1))
    field = ThresholdField(
        tau=jnp.ones(()),
        sharpness=sites.sample("sharpness", dist.LogNormal(0.7, 0.8), start=1.0),
        length_scale=jnp.asarray(length_scale, dtype=float),
        normals=sites.sample("normals", dist.Normal(means).to_event(1), start=means),
    )
    # The total rise is then about half-Cauchy(2), however large the exponential makes the slopes.
    tau = sites.sample(
        "tau", dist.HalfCauchy(2 / (field.unit_coef().mean() + 0.5), validate_args=False), start=1.0
    )
    return sites.coef(field._replace(tau=tau))
