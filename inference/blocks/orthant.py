"""Coordinates for the truncated normal prior, with or without a global scale."""

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp.inference.blocks import wall
from constrained_gp.inference.blocks.base import Block
from constrained_gp.inference.frame import Frame
from constrained_gp.inference.program import Curve, Position
from constrained_gp.models.published_priors import OrthantField
from constrained_gp.models.quadratic import Quadratic


class OrthantBlock(Block):
    """The reference is a Laplace approximation of `theta` behind a soft wall."""

    direct = ("theta",)
    sweeps = 2

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve, ("theta",), ("tau", "nu", "length_scale"))

    def frame(self, field: OrthantField, likelihood: Quadratic) -> tuple[Frame, Array]:
        width = wall_width(field)
        scale = field.tau * field.lam * jnp.ones_like(likelihood.centre)
        theta = likelihood.centre / scale
        free = wall.to_free(theta, width)
        slope = jax.nn.sigmoid(free / width)
        prior = field.whitener.T @ field.whitener
        precision = slope[:, None] * (prior + scale[:, None] * likelihood.curvature * scale) * slope
        precision += jnp.diag((1 - slope) / width**2)
        gradient = slope * (scale * likelihood.gradient - prior @ theta) + (1 - slope) / width
        return Frame.from_precision(precision, precision @ free + gradient), width

    def prepare(self, frame: tuple[Frame, Array]) -> tuple[Frame, Array]:
        return frame[0].inverted(), frame[1]

    def whiten(self, frame: tuple[Frame, Array], sites: Position) -> Array:
        return frame[0].whiten(wall.to_free(sites["theta"], frame[1]))

    def colour(self, frame: tuple[Frame, Array], whitened: Array) -> tuple[Position, Array]:
        free, from_frame = frame[0].colour(whitened)
        theta, from_wall = wall.to_positive(free, frame[1])
        return {"theta": theta}, from_frame + from_wall


def wall_width(field: OrthantField) -> Array:
    """The prior's spread from one knot to the next: a narrower wall would be stiffer than the prior."""
    return field.cholesky[1, 1]
