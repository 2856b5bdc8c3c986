"""Coordinates and moves for the threshold prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp.inference.blocks import interweaving
from constrained_gp.inference.blocks.base import Block, Conditional, Tuning
from constrained_gp.inference.frame import Frame, Quadratic
from constrained_gp.inference.moves import metropolis
from constrained_gp.inference.program import Curve, Position
from constrained_gp.models.threshold_prior import ThresholdField

# A reference that is too wide costs short steps; one that is too narrow traps the chain.
_WIDENING = 4.0
_SWEEPS = 2


class ThresholdBlock(Block):
    """The reference is the prior of the field, times a Gaussian likelihood for its signed slopes."""

    trajectories = 2
    ellipses = 4

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve, ("normals",), ("tau", "sharpness", "length_scale"))

    def learn(self, fields: ThresholdField, weights: Array, likelihood: Quadratic) -> Quadratic:
        signed = jax.vmap(lambda field: field.link(field.latent()))(fields)
        centre = weights @ signed
        spread, coef_spread = signed - centre, jnp.maximum(signed, 0) - likelihood.centre
        # Where a knot switches on and off, its coefficient follows the signed slope only in part.
        # What that leaves unexplained counts as extra noise in the data.
        tiny = 1e-10 * centre**2 + 1e-30
        gain = (weights @ (spread * coef_spread) + tiny * (centre > 0)) / (weights @ spread**2 + tiny)
        unexplained = coef_spread - gain * spread
        blur = _WIDENING * unexplained.T @ (weights[:, None] * unexplained)
        # Going through a square root keeps the curvature positive in float32.
        values, vectors = jnp.linalg.eigh(likelihood.curvature)
        root = vectors * jnp.sqrt(jnp.maximum(values, 0))
        blurred = Frame.from_precision(jnp.eye(len(centre)) + root.T @ blur @ root, centre).inverted()
        assert blurred.inverse is not None
        root = root @ blurred.inverse.T
        gradient = likelihood.gradient - root @ (root.T @ (blur @ likelihood.gradient))
        root = gain[:, None] * root
        return Quadratic(centre, gain * gradient, root @ root.T)

    def frame(self, field: ThresholdField, reference: Quadratic) -> Frame:
        latent, slope = field.unlink(reference.centre)
        # In reverse order, each whitened coordinate is an innovation given the knots to its left.
        factor = slope[:, None] * field.factor()[:, ::-1]
        precision = jnp.eye(factor.shape[1]) + factor.T @ (reference.curvature @ factor)
        return Frame.from_precision(
            precision, (reference.gradient + reference.curvature @ (slope * latent)) @ factor
        )

    def prepare(self, frame: Frame) -> Frame:
        return frame.inverted()

    def whiten(self, frame: Frame, sites: Position) -> Array:
        return frame.whiten(sites["normals"][::-1])

    def colour(self, frame: Frame, whitened: Array) -> tuple[Position, Array]:
        normals, log_jacobian = frame.colour(whitened)
        return {"normals": normals[::-1]}, log_jacobian

    def initial_spreads(self) -> dict[str, Array]:
        spreads = metropolis.initial_spreads(len(interweaving.HELD_KNOTS), len(self.hyperparameters))
        return super().initial_spreads() | {"interweaving": spreads}

    def extra_moves(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning]:
        if not self.hyperparameters:
            return sites, tuning

        def carry(sites: Position, kind: Array, shift: Array) -> tuple[Position, Array]:
            moved = self.shifted(sites, shift)
            normals, log_jacobian = interweaving.carry(target.field(sites), target.field(moved), kind)
            return moved | {"normals": normals}, log_jacobian

        spreads = tuning.spreads["interweaving"]
        sites, spreads = metropolis.random_walk(key, carry, target.log_density, sites, spreads, _SWEEPS, rate)
        return sites, tuning._replace(spreads=tuning.spreads | {"interweaving": spreads})
