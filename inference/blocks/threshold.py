"""Coordinates and moves for the threshold prior."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp._xla import fuse, hoist
from constrained_gp.inference.blocks.base import Block, Conditional, Moved
from constrained_gp.inference.coordinates.gaussian import Gaussian
from constrained_gp.inference.coordinates.rto import RtoMap
from constrained_gp.inference.moves.ellipse import window_ellipses
from constrained_gp.inference.program import Position, TaggedCurve
from constrained_gp.models.priors.threshold import ThresholdField
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.sites import AMPLITUDE, DIRECTION
from constrained_gp.numerics.arrays import Tensor

_RTO_DIRECTIONS = 12
_PRIOR_ELLIPSES = 2
_OWN_HYPERPARAMETERS = (AMPLITUDE, "sharpness", "length_scale")
# Roughly that of the unconstrained sharpness and length scale.
_HYPERPRIOR_SPREAD = 1.5

Approximation = tuple[Gaussian, Array]  # and the gain of its RTO map


class Linearised(NamedTuple):
    """A Gaussian likelihood for `coef`, with curvature ``root @ root.T``, and `coef` linearised."""

    centre: Tensor
    gradient: Tensor
    root: Array  # the columns that say most about a rough field come first
    # Before any factors, a coefficient is about `size`, plus `gain` times any change in `signed`.
    size: Array
    gain: Array
    signed: Array  # the coefficient, continued below zero

    def line(self, field: ThresholdField) -> tuple[Array, Array]:
        """Return the offset and slope of each coefficient, as a line in the field."""
        latent, slope = field.unlink(self.signed)
        offset = self.size - self.gain * slope * latent
        return field.with_factors(offset), field.with_factors(self.gain * slope)


class ThresholdBlock(Block[ThresholdField, Linearised, Approximation]):
    """The approximation is the field's prior times the surrogate, linearised through the link.

    A position holds the log of tau for the site `amplitude`.
    """

    duration, max_steps = 3.0, 40

    def __init__(self, curve: TaggedCurve) -> None:
        # The shape's sites and the link's set the field's factors, so they walk with the prior's own.
        others = (role for role in curve.scalars if role not in (*_OWN_HYPERPARAMETERS, DIRECTION))
        super().__init__(curve, ("normals",), (*_OWN_HYPERPARAMETERS, *others))
        self.direct = (AMPLITUDE,) if AMPLITUDE in curve.roles else ()
        # A turning point can move far only with the field in tow, which is what the walk does.
        self.sweeps = 6 if "mode" in curve.roles else 4

    def learn(self, fields: ThresholdField, weights: Array, likelihood: Quadratic) -> Linearised:
        sizes, latent = jax.vmap(lambda field: (field.tau * field.unit_coef(), field.latent()))(fields)
        signed = sizes + fields.tau[:, None] * (latent - fields.cut(latent))
        size, middle = weights @ sizes, weights @ signed
        spread = signed - middle
        # Where a knot switches on and off, its coefficient follows the signed slope only in part.
        tiny = 1e-10 * middle**2 + 1e-30
        covariance = weights @ (spread * (sizes - size)) + tiny * (fields.cut(middle) != 0)
        gain = covariance / (weights @ spread**2 + tiny)
        # Working with a square root keeps the curvature positive in float32.
        values, vectors = jnp.linalg.eigh(likelihood.curvature)
        root = vectors * jnp.sqrt(jnp.maximum(values, 0))
        # The floor on the gain lets knots count that were off so far.
        typical = jax.tree.map(lambda values: jnp.tensordot(weights, values, 1), fields)
        tau = jnp.exp(weights @ jnp.log(fields.tau))
        rough = dataclasses.replace(typical, tau=tau, length_scale=jnp.array(0.1))
        slopes = rough.with_factors((gain + 0.1) * rough.unlink(middle)[1])
        seen = rough.apply_transpose(slopes[:, None] * root)
        root = root @ jnp.linalg.eigh(-seen.T @ seen)[1]
        return Linearised(likelihood.centre, likelihood.gradient, root, size, gain, middle)

    def likelihood(self, surrogate: Linearised, coef: Array) -> Array:
        offset = coef - surrogate.centre
        return jnp.sum(offset * surrogate.gradient) - jnp.sum((offset @ surrogate.root) ** 2) / 2

    def approximate(self, field: ThresholdField, surrogate: Linearised) -> Approximation:
        def linearise() -> tuple[Array, ...]:
            (offset, slope), root = surrogate.line(field), surrogate.root
            pull = surrogate.gradient + root @ ((surrogate.centre - offset) @ root)
            # In reverse order, each whitened coordinate is an innovation given the knots to its left.
            return tuple(field.apply_transpose(slope[:, None] * part)[::-1] for part in (root, pull[:, None]))

        seen, linear = fuse(linearise)
        gaussian = Gaussian.from_precision(jnp.eye(len(seen)) + seen @ seen.T, linear[:, 0])
        return gaussian, gaussian.solve(seen[:, :_RTO_DIRECTIONS])[::-1]

    def hold(
        self, approximation: Approximation, field: ThresholdField, surrogate: Linearised, sites: Position
    ) -> tuple[Array, Array]:
        linear, from_rto = fuse(lambda: _rto(approximation[1], field, surrogate).forward(sites["normals"]))
        held, from_gaussian = super().hold(approximation, field, surrogate, {"normals": linear})
        return held, from_gaussian + from_rto

    def release(
        self, approximation: Approximation, field: ThresholdField, surrogate: Linearised, held: Array
    ) -> Moved:
        linear, from_gaussian = self.unwhiten(approximation, held)
        normals, from_rto = fuse(lambda: _rto(approximation[1], field, surrogate).inverse(linear["normals"]))
        return {"normals": normals}, from_gaussian + from_rto

    def prepare(self, approximation: Approximation) -> Approximation:
        return approximation[0].inverted(), approximation[1]

    def whiten(self, approximation: Approximation, sites: Position) -> Array:
        return approximation[0].whiten(sites["normals"][::-1])

    def unwhiten(self, approximation: Approximation, whitened: Array) -> Moved:
        normals, log_jacobian = approximation[0].unwhiten(whitened)
        return {"normals": normals[::-1]}, log_jacobian

    def shifted(self, target: Conditional, sites: Position, shift: Array, surrogate: Linearised) -> Moved:
        """In place of log tau, shift the log of the field's height at a typical slope.

        High above zero, tau falls exponentially as height and sharpness grow. A walk in log tau
        could not follow that ridge.
        """
        moved, log_jacobian = super().shifted(target, sites, shift, surrogate)
        if AMPLITUDE not in sites:
            return moved, log_jacobian
        old, new = target.field(sites), target.field(moved)
        slopes = jnp.abs(old.cut(surrogate.signed))
        unit = jnp.abs(surrogate.signed).max() + 1e-15
        typical = unit * (jnp.sum((slopes / unit) ** 2) + 1e-8) / (slopes.sum() / unit + 1e-6)
        height = old.unlink(typical)[0]
        before, after = (
            old.sharpness * height,
            new.sharpness * height * jnp.exp(moved[AMPLITUDE] - sites[AMPLITUDE]),
        )
        log_tau = jnp.log(typical * new.sharpness / -jnp.expm1(-after)) - after
        return moved | {AMPLITUDE: log_tau}, jnp.log(after / before * jnp.expm1(-before) / jnp.expm1(-after))

    def extra_moves(self, key: Array, target: Conditional, sites: Position, _: Linearised, /) -> Position:
        """Slice along the prior's own ellipses, while tau keeps the total rise as it is.

        With faint data or few distinct x, little else is known, and no Gaussian is a fair approximation.
        The change of tau is a shear, so it has no Jacobian.
        """
        if AMPLITUDE not in sites:
            return sites
        roles = [role for role in self.hyperparameters if role != AMPLITUDE]

        def log_size(sites: Position) -> Array:
            return jnp.log(target.field(sites).extent() + 0.01)

        log_rise = sites[AMPLITUDE] + log_size(sites)

        def locate(point: Array) -> Position:
            moved = sites | {role: _HYPERPRIOR_SPREAD * point[index] for index, role in enumerate(roles)}
            moved["normals"] = point[len(roles) :]
            return moved | {AMPLITUDE: log_rise - log_size(moved)}

        point = jnp.hstack([*(sites[role] / _HYPERPRIOR_SPREAD for role in roles), sites["normals"]])
        log_ratio = hoist(lambda point: target.log_density(locate(point)) + point @ point / 2, point)
        return locate(window_ellipses(key, log_ratio, point, _PRIOR_ELLIPSES))


def _rto(gain: Array, field: ThresholdField, surrogate: Linearised) -> RtoMap:
    offset, slope = surrogate.line(field)
    return RtoMap(
        field=lambda normals: dataclasses.replace(field, normals=normals).latent(),
        error=lambda latent: field.coef_at(latent) - offset - slope * latent,
        directions=surrogate.root[:, :_RTO_DIRECTIONS].T,
        gain=gain.T,
        response=field.apply(gain).T,
        reach=1.5 / field.sharpness,
    )
