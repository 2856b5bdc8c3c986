"""The threshold prior: a Gaussian field cut at zero, so that slopes vanish over whole stretches."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp import markov
from constrained_gp.models.sites import Hyperparameter, Request, Sites
from constrained_gp.spline import AnyArray

NU = 1.5
NUM_KNOTS = 64
NUM_TRENDS = 5
_LEVEL_MEAN, _LEVEL_SPREAD = 0.7, 1.3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ThresholdField:
    """``coef = lean * tau * expm1(sharpness * max(0, latent)) / sharpness``; `latent` is linear in `normals`.

    The first `NUM_TRENDS` normals weigh fixed trends; the rest are a Matérn 3/2 field's innovations.
    If `signed`, nothing is cut, and the link is mirrored below zero. If `extra`, a first coefficient stands
    apart from the field.
    """

    tau: Array
    sharpness: Array
    length_scale: Array
    normals: Array
    lean: Array | None
    signed: bool = dataclasses.field(metadata={"static": True})
    extra: bool = dataclasses.field(metadata={"static": True})

    @property
    def num_knots(self) -> int:
        return self.normals.shape[-1] - NUM_TRENDS - self.extra

    def recursion(self) -> markov.Recursion | markov.Prefixed:
        recursion = markov.recursion(self.num_knots, self.length_scale)
        return markov.Prefixed(_LEVEL_SPREAD, recursion) if self.extra else recursion

    def trend(self) -> Array:
        return self._trends() @ (self._trend_scales() * self.normals[:NUM_TRENDS])

    def latent(self) -> Array:
        return self.trend() + self.recursion().colour(self.normals[NUM_TRENDS:])

    def push(self, columns: Array) -> Array:
        """Multiply by the matrix that takes `normals` to `latent`."""
        weights = self._trend_scales()[:, None] * columns[:NUM_TRENDS]
        trends = sum(trend[:, None] * weight for trend, weight in zip(self._trends().T, weights, strict=True))
        return trends + self.recursion().colour(columns[NUM_TRENDS:])

    def pull_back(self, columns: Array) -> Array:
        """Multiply by its transpose."""
        trends = self._trend_scales()[:, None] * jnp.stack([trend @ columns for trend in self._trends().T])
        return jnp.concatenate([trends, self.recursion().pull_back(columns)])

    def coef(self) -> Array:
        return self.coef_at(self.latent())

    def coef_at(self, latent: Array) -> Array:
        return self.leaned(self.tau * _lift(latent, self.sharpness, self.signed))

    def leaned(self, values: Array) -> Array:
        return values if self.lean is None else self.lean * values

    def unit_coef(self) -> Array:
        """The coefficients at ``tau = 1``, before any lean."""
        return _lift(self.latent(), self.sharpness, self.signed)

    def extent(self) -> Array:
        """About how far `unit_coef` would move a curve."""
        sizes = jnp.abs(self.unit_coef()) if self.signed else self.unit_coef()
        return sizes[0] + sizes[1:].mean() if self.extra else sizes.mean()

    def cut(self, values: Array) -> Array:
        """The part of a field that reaches the coefficients."""
        return values if self.signed else jnp.maximum(values, 0)

    def unlink(self, signed: Array) -> tuple[Array, Array]:
        """Return the field that gives these coefficients before any lean, and their derivative in it.

        Where they would be cut, they are taken to go on as ``tau * latent``.
        """
        excess = self.sharpness * jnp.abs(self.cut(signed))
        height = jnp.sign(signed) * jnp.log1p(excess / self.tau) / self.sharpness
        return jnp.where(excess > 0, height, signed / self.tau), self.tau + excess

    def edges(self) -> Array:
        """What `carry_on` needs at each end: trend, field, outward slope and the hyperparameters."""
        trend, field = self.trend(), self.recursion().colour(self.normals[NUM_TRENDS:])
        shared, first = (self.length_scale, self.tau, self.sharpness), int(self.extra)
        return jnp.array(
            [
                [trend[end], field[end], (field[end] - field[inner]) * (self.num_knots - 1), *shared]
                for end, inner in ((first, first + 1), (-1, -2))
            ]
        )

    def _trends(self) -> np.ndarray:
        """A level, a tilt, a bow, and a logarithm from each end.

        The link makes them exponentials, bells or U shapes, and powers.
        """
        position = np.linspace(0, 1, self.num_knots)
        tilt, end = 2 * position - 1, 0.85 * np.log(0.52 / (position + 0.02)) / np.log(26)
        level = np.full(self.num_knots, _LEVEL_SPREAD)
        trends = np.column_stack([level, tilt, 2 * (tilt**2 - 1 / 3), end, end[::-1]])
        return np.pad(trends, ((int(self.extra), 0), (0, 0)))

    def _trend_scales(self) -> Array:
        # All but the level fade out at the longest length scales, which leaves a straight line.
        fade = 1 / (1 + (self.length_scale / 5) ** 2)
        return jnp.where(np.arange(NUM_TRENDS) == 0, 1, fade)


def _lift(latent: AnyArray, sharpness: AnyArray, signed: bool) -> AnyArray:
    xp = latent.__array_namespace__()
    if signed:
        sign = xp.where(latent < 0, -1, 1)
        return sign * _lift(sign * latent, sharpness, False)
    # Past a height that the prior rarely reaches, the link goes on straight, or float32 would overflow.
    # A flat cap would fit ramps so well that it would be a second mode.
    height = sharpness * latent
    return xp.expm1(xp.clip(height, 0, 40)) * xp.maximum(height - 39, 1) / sharpness


def threshold(
    sites: Sites, request: Request, nu: Hyperparameter | None, length_scale: Hyperparameter | None
) -> Array:
    """Declare the prior's sites and return `coef`."""
    if nu is not None and (isinstance(nu, dist.Distribution) or nu != NU):
        raise ValueError(f"The threshold prior's nu is fixed at {NU}. Leave nu out, or choose another prior.")
    # Chains start flexible and above zero: from a straight or flat start, noise can absorb the curve.
    if length_scale is None:
        length_scale = sites.sample("length_scale", dist.LogUniform(0.05, 60.0), start=0.15)
    else:
        length_scale = sites.hyperparameter("length_scale", length_scale)
    means = np.zeros(NUM_TRENDS + request.extra + request.num_knots)
    means[[0, NUM_TRENDS] if request.extra else 0] = 0 if request.signed else _LEVEL_MEAN / _LEVEL_SPREAD
    field = ThresholdField(
        tau=jnp.ones(()),
        sharpness=sites.sample("sharpness", dist.LogNormal(0.7, 0.8), start=1.0),
        length_scale=jnp.asarray(length_scale, dtype=float),
        normals=sites.sample("normals", dist.Normal(means).to_event(1), start=means),
        lean=request.lean,
        signed=request.signed,
        extra=request.extra,
    )
    # The total rise is then about half-Cauchy(2), however large the exponential makes the slopes.
    tau = sites.sample("tau", dist.HalfCauchy(2 / (field.extent() + 0.5), validate_args=False), start=1.0)
    return sites.coef(dataclasses.replace(field, tau=tau))


def carry_on(edge: np.ndarray, steps: np.ndarray, rng: np.random.Generator, signed: bool) -> np.ndarray:
    """Run the field on from one end, with its trends held. Returns each step's `coef`, before any lean."""
    trend, value, slope, length_scale, tau, sharpness = np.moveaxis(edge, -1, 0)
    # Data on one span cannot vouch for smoothness over many.
    field = markov.run_on(value, slope, steps, np.minimum(length_scale, 1), rng)
    return tau[..., None] * _lift(trend[..., None] + field, sharpness[..., None], signed)
