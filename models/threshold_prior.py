"""The threshold prior: a Gaussian field cut at zero, so that slopes vanish over whole stretches."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp import markov
from constrained_gp.models.sites import Hyperparameter, Sites
import os
Q=eval("dict(dict(s=(.7,.8),l=(.04,60),e=(-.8,1.1),mu=(1,1.2),amp=2.,a=(-1.3,1.1),w=.02,lin=1,fade=4,warp=.05,l0=.15,eps=.5),%s)"%os.environ.get("Q",""))

NU = 1.5
NUM_KNOTS = 64
NUM_TRENDS = 4


class ThresholdField(NamedTuple):
    """``coef = tau * expm1(sharpness * max(0, latent)) / sharpness``, with `latent` linear in `normals`.

    The first `NUM_TRENDS` normals weigh fixed trends; the rest are a Matérn 3/2 field's innovations.
    """

    tau: Array
    sharpness: Array
    length_scale: Array
    end_scale: Array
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
        return jnp.concatenate([_trends(self.num_knots) * self._trend_scales(), self.recursion().cholesky()], 1)

    def coef(self) -> Array:
        return self.tau * self.unit_coef()

    def unit_coef(self) -> Array:
        """The coefficients at ``tau = 1``."""
        return jnp.expm1(self.sharpness * jnp.maximum(self.latent(), 0)) / self.sharpness

    def link(self, latent: Array) -> Array:
        """The coefficient where `latent` is positive, carried on smoothly below zero."""
        rise = jnp.expm1(self.sharpness * jnp.maximum(latent, 0)) / self.sharpness
        return self.tau * jnp.where(latent > 0, rise, latent)

    def unlink(self, signed: Array) -> tuple[Array, Array]:
        """Undo `link`, and return its derivative there too."""
        excess = self.sharpness * jnp.maximum(signed, 0)
        latent = jnp.where(signed > 0, jnp.log1p(excess / self.tau) / self.sharpness, signed / self.tau)
        return latent, self.tau + excess

    def _trend_scales(self) -> Array:
        # Trends fade out at the longest length scales, which leaves a straight line.
        fade = 1 / jnp.sqrt(1 + (self.length_scale / Q["fade"]) ** 2)
        return jnp.stack([Q["mu"][1], Q["lin"] * fade, self.end_scale * fade, self.end_scale * fade])


def _trends(num_knots: int) -> np.ndarray:
    """A level, a tilt, and a logarithm from each end. Through the link they give exponentials and powers."""
    position = np.linspace(0, 1, num_knots)
    end = 2 * np.log((0.5 + Q["w"]) / (position + Q["w"])) / np.log(1 + 0.5 / Q["w"])
    return np.column_stack([np.ones(num_knots), 2 * position - 1, end, end[::-1]])


def threshold(sites: Sites, num_knots: int, nu: Hyperparameter | None, length_scale: Hyperparameter | None) -> Array:
    """Declare the prior's sites and return `coef`."""
    if nu is not None and (isinstance(nu, dist.Distribution) or nu != NU):
        raise ValueError(f"The threshold prior's nu is fixed at {NU}. Leave nu out, or choose another prior.")
    if length_scale is None:
        length_scale = sites.sample("length_scale", dist.LogUniform(*Q["l"]), start=Q["l0"])
    else:
        length_scale = sites.hyperparameter("length_scale", length_scale)
    level = np.eye(NUM_TRENDS + num_knots)[0] * Q["mu"][0] / Q["mu"][1]
    field = ThresholdField(
        tau=jnp.ones(()),
        sharpness=sites.sample("sharpness", dist.LogNormal(*Q["s"]), start=1.0) if Q["s"][1] else jnp.exp(Q["s"][0]),
        length_scale=jnp.asarray(length_scale, dtype=float),
        end_scale=sites.sample("end_scale", dist.LogNormal(*Q["e"])) if Q["e"][1] else jnp.exp(Q["e"][0]),
        # The search for a mode starts above zero, where the data have a gradient.
        normals=sites.sample("normals", dist.Normal(level).to_event(1), start=level),
    )
    # This makes the curve's total rise half-Cauchy, whatever form the field gives it.
    tau = sites.sample("tau", dist.HalfCauchy(Q["amp"] / (field.unit_coef().mean() + Q["eps"])), start=1.0)
    return sites.coef(field._replace(tau=tau))
