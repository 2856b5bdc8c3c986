"""Coordinates and moves for the global-local prior."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from constrained_gp import logarithms
from constrained_gp.inference.blocks import wall
from constrained_gp.inference.blocks.base import Block, Conditional, Effort
from constrained_gp.inference.blocks.orthant import wall_width
from constrained_gp.inference.moves.exchange import exchange
from constrained_gp.inference.program import Curve, Position
from constrained_gp.models.published_priors import OrthantField
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.spline import knot_areas

# Roughly the posterior spreads of log tau and log lam.
_TAU_SPREAD = 0.7
_LAM_SPREAD = 2.0


class LocalFrame(NamedTuple):
    cholesky: Array
    whitener: Array
    width: Array
    resolution: Array  # about the smallest coefficient that the data can see


class LocalBlock(Block):
    """Coefficients too small for the data to see follow their prior scale; larger ones stay put."""

    direct = ("theta", "lam")
    effort = Effort(duration=2.7, max_steps=40)

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve, ("theta", "lam", "tau"), ("nu", "length_scale"))
        self._areas = knot_areas(curve.field.theta.shape[0])

    def frame(self, field: OrthantField, likelihood: Quadratic) -> LocalFrame:
        step_precision = jnp.max(jnp.diag(likelihood.curvature) / self._areas**2)
        resolution = 3 / jnp.sqrt(step_precision + 1e-8) / self._areas
        return LocalFrame(field.cholesky, field.whitener, wall_width(field), resolution)

    def whiten(self, frame: LocalFrame, sites: Position) -> Array:
        theta, log_tau = sites["theta"], sites["tau"]
        scale = jnp.exp(log_tau) * theta / frame.resolution
        local = (wall.to_free(scale * sites["lam"], jnp.ones(())) - jnp.log(scale)) / _LAM_SPREAD
        return jnp.concatenate(
            [frame.whitener @ wall.to_free(theta, frame.width), local, log_tau[None] / _TAU_SPREAD]
        )

    def colour(self, frame: LocalFrame, whitened: Array) -> tuple[Position, Array]:
        field, local = jnp.split(whitened[:-1], 2)
        log_tau = _TAU_SPREAD * whitened[-1]
        theta, from_theta = wall.to_positive(frame.cholesky @ field, frame.width)
        scale = jnp.exp(log_tau) * theta / frame.resolution
        log_scale = logarithms.log(scale)
        seen, from_lam = wall.to_positive(_LAM_SPREAD * local + log_scale, jnp.ones(()))
        log_jacobian = jnp.log(jnp.diag(frame.cholesky)).sum() + from_theta + from_lam - log_scale.sum()
        return {"theta": theta, "lam": seen / scale, "tau": log_tau}, log_jacobian

    def extra_moves(
        self, key: Array, target: Conditional, sites: Position, likelihood: Quadratic
    ) -> Position:
        field, areas = target.field(sites), self._areas
        scales = field.tau * field.theta * areas
        per_step = Quadratic(
            likelihood.centre * areas,
            likelihood.gradient / areas,
            likelihood.curvature / areas / areas[:, None],
        )
        steps = exchange(
            key,
            lambda steps: target.log_density(sites | {"lam": steps / scales}),
            sites["lam"] * scales,
            scales,
            per_step,
        )
        return sites | {"lam": steps / scales}
