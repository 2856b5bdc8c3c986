"""Coordinates and moves for the global-local prior."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from constrained_gp import _xla
from constrained_gp.inference.blocks.base import Block, Conditional, Moved
from constrained_gp.inference.blocks.orthant import softplus_width
from constrained_gp.inference.coordinates import softplus
from constrained_gp.inference.moves.exchange import exchange
from constrained_gp.inference.program import Position, TaggedCurve
from constrained_gp.models.priors.published import OrthantField
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.numerics.spline import knot_areas

# Roughly the posterior spreads of log tau and log lam.
_TAU_SPREAD = 0.7
_LAM_SPREAD = 2.0


class LocalScales(NamedTuple):
    cholesky: Array
    whitener: Array
    width: Array
    resolution: Array  # about the smallest coefficient that the data can see


class LocalBlock(Block[OrthantField, Quadratic, LocalScales]):
    """Coefficients too small for the data to see follow their prior scale; larger ones stay put."""

    direct = ("theta", "lam")
    duration, max_steps = 2.7, 40

    def __init__(self, curve: TaggedCurve) -> None:
        super().__init__(curve, ("theta", "lam", "tau"), ("nu", "length_scale"))
        self._areas = knot_areas(cast(OrthantField, curve.field).theta.shape[-1])

    def approximate(self, field: OrthantField, surrogate: Quadratic) -> LocalScales:
        step_precision = jnp.max(jnp.diag(surrogate.curvature) / self._areas**2)
        resolution = 3 / jnp.sqrt(step_precision + 1e-8) / self._areas
        return LocalScales(field.cholesky, field.whitener, softplus_width(field), resolution)

    def whiten(self, scales: LocalScales, sites: Position) -> Array:
        theta, log_tau = sites["theta"], sites["tau"]
        scale = jnp.exp(log_tau) * theta / scales.resolution
        local = (softplus.to_free(scale * sites["lam"], jnp.ones(())) - jnp.log(scale)) / _LAM_SPREAD
        field = scales.whitener @ softplus.to_free(theta, scales.width)
        return jnp.concatenate([field, local, log_tau[None] / _TAU_SPREAD])

    def unwhiten(self, scales: LocalScales, whitened: Array) -> Moved:
        field, local = jnp.split(whitened[:-1], 2)
        log_tau = _TAU_SPREAD * whitened[-1]
        theta, from_theta = softplus.to_positive(scales.cholesky @ field, scales.width)
        scale = jnp.exp(log_tau) * theta / scales.resolution
        log_scale = _xla.log(scale)
        seen, from_lam = softplus.to_positive(_LAM_SPREAD * local + log_scale, jnp.ones(()))
        log_jacobian = jnp.log(jnp.diag(scales.cholesky)).sum() + from_theta + from_lam - log_scale.sum()
        return {"theta": theta, "lam": seen / scale, "tau": log_tau}, log_jacobian

    def extra_moves(self, key: Array, target: Conditional, sites: Position, surrogate: Quadratic) -> Position:
        field, areas = target.field(sites), self._areas
        scales = field.tau * field.theta * areas
        centre, gradient, curvature = surrogate
        per_step = Quadratic(centre * areas, gradient / areas, curvature / areas / areas[:, None])

        def log_density(steps: Array) -> Array:
            return target.log_density(sites | {"lam": steps / scales})

        return sites | {"lam": exchange(key, log_density, sites["lam"] * scales, scales, per_step) / scales}
