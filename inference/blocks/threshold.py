"""Coordinates and moves for the threshold prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from constrained_gp.inference.blocks import interweaving
from constrained_gp.inference.blocks.base import Block, Conditional, Effort, Past, Tuning
from constrained_gp.inference.frame import Frame, Quadratic, factorise
from constrained_gp.inference.moves import metropolis
from constrained_gp.inference.moves.ellipse import window_ellipses
from constrained_gp.inference.moves.randomness import split
from constrained_gp.inference.program import Curve, Position
from constrained_gp.inference.staging import hoist
from constrained_gp.models.threshold_prior import ThresholdField

# A reference that is too wide only costs short steps; one that is too narrow traps the chain.
_WIDENING = 6.0
_INTERWEAVING_SWEEPS = 2
_PRIOR_ELLIPSES = 2
# A turning point can move far only with the field in tow, which is what the walk through frames does.
_LEANING_SWEEPS = 6
# Roughly that of the unconstrained sharpness and length scale.
_HYPERPRIOR_SPREAD = 1.5


class Reference(NamedTuple):
    """A Gaussian likelihood for `coef`, with curvature ``root @ root.T``, and `coef` linearised."""

    centre: Array
    gradient: Array
    root: Array
    # Before any lean, a coefficient is about ``size + gain * (link(latent) - signed)``.
    size: Array
    gain: Array
    signed: Array
    hierarchy: interweaving.Hierarchy


class ThresholdBlock(Block):
    """The frame is the field's prior times the reference, linearised through the link."""

    effort = Effort(duration=3.0, max_steps=40)
    sweeps = 3
    extra_walks = len(interweaving.HELD_KNOTS)

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve, ("normals",), ("tau", "sharpness", "length_scale", "mode", "width"))
        if curve.field.lean is not None:
            self.sweeps = _LEANING_SWEEPS

    def learn(self, past: Past, likelihood: Quadratic) -> Reference:
        fields, weights = past
        sizes, latent = jax.vmap(lambda field: (field.tau * field.unit_coef(), field.latent()))(fields)
        signed = sizes + fields.tau[:, None] * (latent - fields.cut(latent))
        size, middle = weights @ sizes, weights @ signed
        spread = signed - middle
        # Where a knot switches on and off, its coefficient follows the signed slope only in part.
        # What that leaves unexplained counts as extra noise in the data.
        tiny = 1e-10 * middle**2 + 1e-30
        gain = (weights @ (spread * (sizes - size)) + tiny * (fields.cut(middle) != 0)) / (
            weights @ spread**2 + tiny
        )
        unexplained = fields.leaned(sizes - size - gain * spread)
        blur = _WIDENING * unexplained.T @ (weights[:, None] * unexplained)
        # Working with a square root keeps the curvature positive in float32.
        values, vectors = jnp.linalg.eigh(likelihood.curvature)
        root = vectors * jnp.sqrt(jnp.maximum(values, 0))
        root = solve_triangular(factorise(jnp.eye(len(size)) + root.T @ blur @ root), root.T, lower=True).T
        gradient = likelihood.gradient - root @ (root.T @ (blur @ likelihood.gradient))
        return Reference(likelihood.centre, gradient, root, size, gain, middle, interweaving.hierarchy(past))

    def frame(self, field: ThresholdField, reference: Reference) -> Frame:
        latent, slope = field.unlink(reference.signed)
        slope, root = field.leaned(reference.gain * slope), reference.root
        shortfall = reference.centre - (field.leaned(reference.size) - slope * latent)
        pull = slope * (reference.gradient + root @ (shortfall @ root))
        both = field.pull_back(jnp.concatenate([slope[:, None] * root, pull[:, None]], 1))
        # In reverse order, each whitened coordinate is an innovation given the knots to its left.
        seen, linear = both[::-1, :-1], both[::-1, -1]
        return Frame.from_precision(jnp.eye(len(linear)) + seen @ seen.T, linear)

    def prepare(self, frame: Frame) -> Frame:
        return frame.inverted()

    def whiten(self, frame: Frame, sites: Position) -> Array:
        return frame.whiten(sites["normals"][::-1])

    def colour(self, frame: Frame, whitened: Array) -> tuple[Position, Array]:
        normals, log_jacobian = frame.colour(whitened)
        return {"normals": normals[::-1]}, log_jacobian

    def shifted(
        self, target: Conditional, sites: Position, shift: Array, reference: Reference
    ) -> tuple[Position, Array]:
        """In place of log tau, shift the log of the field's height at a typical slope.

        High above zero, tau falls exponentially as height and sharpness grow. A walk in log tau
        could not follow that ridge.
        """
        moved, log_jacobian = super().shifted(target, sites, shift, reference)
        if "tau" not in sites:
            return moved, log_jacobian
        old, new = target.field(sites), target.field(moved)
        slopes = jnp.abs(old.cut(reference.signed))
        typical = (slopes @ slopes + 1e-8) / (slopes.sum() + 1e-6)
        height = old.unlink(typical)[0]
        before, after = old.sharpness * height, new.sharpness * height * jnp.exp(moved["tau"] - sites["tau"])
        log_tau = jnp.log(typical * new.sharpness / -jnp.expm1(-after)) - after
        return moved | {"tau": log_tau}, jnp.log(after / before * jnp.expm1(-before) / jnp.expm1(-after))

    def extra_moves(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Array]:
        def carry(sites: Position, kind: Array, shift: Array) -> tuple[Position, Array]:
            moved, from_shift = self.shifted(target, sites, shift, tuning.reference)
            fields = target.field(sites), target.field(moved)
            normals, from_field = interweaving.carry(*fields, tuning.reference.hierarchy, kind)
            return moved | {"normals": normals}, from_shift + from_field

        walk_key, ellipse_key = split(key)
        sites, spreads = metropolis.random_walk(
            walk_key, carry, target.log_density, sites, tuning.extra_spreads, _INTERWEAVING_SWEEPS, rate
        )
        return self._reshape(ellipse_key, target, sites) if "tau" in sites else sites, spreads

    def _reshape(self, key: Array, target: Conditional, sites: Position) -> Position:
        """Slice along the prior's own ellipses, while tau keeps the total rise as it is.

        With faint data or few distinct x, little else is known, and no Gaussian is a fair reference.
        The change of tau is a shear, so it has no Jacobian.
        """
        roles = [role for role in self.hyperparameters if role != "tau"]

        def log_size(sites: Position) -> Array:
            return jnp.log(target.field(sites).extent() + 0.01)

        log_rise = sites["tau"] + log_size(sites)

        def locate(point: Array) -> Position:
            moved = sites | {role: _HYPERPRIOR_SPREAD * point[index] for index, role in enumerate(roles)}
            moved["normals"] = point[len(roles) :]
            return moved | {"tau": log_rise - log_size(moved)}

        point = jnp.hstack([*(sites[role] / _HYPERPRIOR_SPREAD for role in roles), sites["normals"]])
        excess = hoist(lambda point: target.log_density(locate(point)) + point @ point / 2, point)
        return locate(window_ellipses(key, excess, point, None, _PRIOR_ELLIPSES)[0])
