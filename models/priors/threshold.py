"""The threshold prior: a Gaussian field cut at zero, so that slopes vanish over whole stretches."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models.priors.base import Prior
from constrained_gp.models.sites import AMPLITUDE, Field, Hyperparameter, Request, Sites, Tag
from constrained_gp.numerics import markov
from constrained_gp.numerics.arrays import Randomness, Tensor, namespace

NU = 1.5
NUM_TRENDS = 5
_MEAN, _SPREAD = 0.7, 1.3  # of the constant trend


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ThresholdField(Field):
    """``coef = factors * tau * expm1(sharpness * max(0, latent)) / sharpness``.

    `latent` is linear in `normals`. The first `NUM_TRENDS` of those weigh fixed trends; the rest are a Matérn
    3/2 field's innovations. If `signed`, nothing is cut, and the link is mirrored below zero. If `extra`, a
    first coefficient stands apart from the field.
    """

    tau: Array
    sharpness: Array
    length_scale: Array
    normals: Array
    factors: Array | None
    signed: bool = dataclasses.field(metadata={"static": True})
    extra: bool = dataclasses.field(metadata={"static": True})
    has_factors: ClassVar[bool] = True

    @property
    def num_knots(self) -> int:
        return self.normals.shape[-1] - NUM_TRENDS - self.extra

    def recursion(self) -> markov.Recursion | markov.Prefixed:
        recursion = markov.recursion(self.num_knots, self.length_scale)
        return markov.Prefixed(_SPREAD, recursion) if self.extra else recursion

    def trend(self) -> Array:
        return self._trends() @ (self._trend_scales() * self.normals[:NUM_TRENDS])

    def latent(self) -> Array:
        return self.trend() + self.recursion().apply(self.normals[NUM_TRENDS:])

    def apply(self, columns: Array) -> Array:
        """Multiply by the matrix that takes `normals` to `latent`."""
        weights = self._trend_scales()[:, None] * columns[:NUM_TRENDS]
        trends = sum(trend[:, None] * weight for trend, weight in zip(self._trends().T, weights, strict=True))
        return trends + self.recursion().apply(columns[NUM_TRENDS:])

    def apply_transpose(self, columns: Array) -> Array:
        """Multiply by its transpose."""
        trends = self._trend_scales()[:, None] * jnp.stack([trend @ columns for trend in self._trends().T])
        return jnp.concatenate([trends, self.recursion().apply_transpose(columns)])

    def coef(self) -> Array:
        return self.coef_at(self.latent())

    def coef_at(self, latent: Array) -> Array:
        return self.with_factors(self.tau * _lift(latent, self.sharpness, self.signed))

    def with_factors(self, values: Array) -> Array:
        return values if self.factors is None else self.factors * values

    def unit_coef(self) -> Array:
        """The coefficients at ``tau = 1``, before any factors."""
        return _lift(self.latent(), self.sharpness, self.signed)

    def extent(self) -> Array:
        """About how far `unit_coef` would move a curve."""
        sizes = jnp.abs(self.unit_coef()) if self.signed else self.unit_coef()
        return sizes[0] + sizes[1:].mean() if self.extra else sizes.mean()

    def cut(self, values: Array) -> Array:
        """The part of a field that reaches the coefficients."""
        return values if self.signed else jnp.maximum(values, 0)

    def unlink(self, signed: Array) -> tuple[Array, Array]:
        """Return the field that gives these coefficients before any factors, and their derivative in it.

        Where they would be cut, they are taken to go on as ``tau * latent``.
        """
        excess = self.sharpness * jnp.abs(self.cut(signed))
        height = jnp.sign(signed) * jnp.log1p(excess / self.tau) / self.sharpness
        return jnp.where(excess > 0, height, signed / self.tau), self.tau + excess

    def edges(self) -> Array:
        """At each end: trend, field, outward slope and the hyperparameters."""
        trend, field = self.trend(), self.recursion().apply(self.normals[NUM_TRENDS:])
        shared, first = (self.length_scale, self.tau, self.sharpness), int(self.extra)
        ends, cells = ((first, first + 1), (-1, -2)), self.num_knots - 1
        return jnp.array([[trend[a], field[a], (field[a] - field[b]) * cells, *shared] for a, b in ends])

    def _trends(self) -> np.ndarray:
        """A constant, a tilt, a bow, and a logarithm from each end.

        The link makes them exponentials, bells or U shapes, and powers.
        """
        position = np.linspace(0, 1, self.num_knots)
        tilt, end = 2 * position - 1, 0.85 * np.log(0.52 / (position + 0.02)) / np.log(26)
        trends = np.c_[np.full(self.num_knots, _SPREAD), tilt, 2 * (tilt**2 - 1 / 3), end, end[::-1]]
        return np.pad(trends, ((int(self.extra), 0), (0, 0)))

    def _trend_scales(self) -> Array:
        # All but the constant fade out at the longest length scales, which leaves a straight line.
        fade = 1 / (1 + (self.length_scale / 5) ** 2)
        return jnp.where(np.arange(NUM_TRENDS) == 0, 1, fade)


def _lift(latent: Tensor, sharpness: Tensor, signed: bool) -> Any:
    xp = namespace(latent)
    if signed:
        sign = xp.where(latent < 0, -1, 1)
        return sign * _lift(sign * latent, sharpness, False)
    # Past a height that the prior rarely reaches, the link goes on straight, or float32 would overflow.
    # A flat cap would fit ramps so well that it would be a second mode.
    height = sharpness * latent
    return xp.expm1(xp.clip(height, 0, 40)) * xp.maximum(height - 39, 1) / sharpness


class Threshold(Prior):
    """A Matérn 3/2 field cut at zero, so slopes can be exactly zero.

    Each setting is a number or a distribution. `length_scale` is as for `fit`, `sharpness` is the rate of
    the link's exponential, and `tau` multiplies all coefficients.
    """

    nu: Hyperparameter = NU
    length_scale: Hyperparameter | None = None
    # Files know a subclass by its repr, and predict without these.
    sharpness: Hyperparameter | None = dataclasses.field(default=None, repr=False)
    tau: Hyperparameter | None = dataclasses.field(default=None, repr=False)

    num_knots, can_be_signed = 64, True
    tau_in_edges: ClassVar[int] = 4
    reported, unkept = ("length_scale", "sharpness", "tau"), ("normals", AMPLITUDE)

    def __post_init__(self) -> None:
        if isinstance(self.nu, dist.Distribution) or self.nu != NU:
            raise ValueError(f"The threshold prior's nu is fixed at {NU}. Leave it out, or change the prior.")

    @property
    def takes_scale(self) -> bool:
        return self.tau is None

    def declare(self, sites: Sites, request: Request) -> ThresholdField:
        # Chains start flexible and above zero: from a straight or flat start, noise can absorb the curve.
        if self.length_scale is None:
            length_scale = sites.sample("length_scale", dist.LogUniform(0.05, 60.0), start=0.15)
        else:
            length_scale = sites.hyperparameter("length_scale", self.length_scale)
        means = np.zeros(NUM_TRENDS + request.size)
        means[[0, NUM_TRENDS] if request.extra else 0] = 0 if request.signed else _MEAN / _SPREAD
        if self.sharpness is None:
            sharpness = sites.sample("sharpness", dist.LogNormal(0.7, 0.8), start=1.0)
        else:
            sharpness = sites.hyperparameter("sharpness", self.sharpness)
        normals = sites.sample("normals", dist.Normal(means).to_event(1), start=means)
        field = ThresholdField(
            jnp.ones(()), sharpness, length_scale, normals, request.factors, request.signed, request.extra
        )
        if self.tau is not None:
            return dataclasses.replace(field, tau=sites.hyperparameter("tau", self.tau))
        # The amplitude is about the total rise, however large the exponential makes the slopes.
        tag = Tag(AMPLITUDE, sites.fields, 1.5 * request.scale, False, factor := 1 / (field.extent() + 0.5))
        amplitude = sites.draw(AMPLITUDE, dist.HalfCauchy(2 * request.scale, validate_args=False), tag)
        return dataclasses.replace(field, tau=sites.record("tau", amplitude * factor))

    def extrapolate(self, edge: Tensor, steps: np.ndarray, rng: Randomness, signed: bool) -> Tensor:
        """The field runs on, with its trends held."""
        trend, value, slope, length_scale, tau, sharpness = (xp := namespace(edge)).moveaxis(edge, -1, 0)
        # Data on one span cannot vouch for smoothness over many.
        field = markov.extrapolate(value, slope, steps, xp.minimum(length_scale, 1), rng)
        return tau[..., None] * _lift(trend[..., None] + field, sharpness[..., None], signed)
