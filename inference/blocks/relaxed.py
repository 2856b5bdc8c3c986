"""The paper's sampler (Appendix D.2): a sigmoid in place of the orthant, and ellipses from the prior."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp._xla import fuse, hoist
from constrained_gp.distributions.truncated_normal import log_normal
from constrained_gp.inference.blocks.base import Block, Conditional
from constrained_gp.inference.moves.ellipse import slice_ellipse
from constrained_gp.inference.program import Position, TaggedCurve
from constrained_gp.models.priors.published import OrthantField
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.numerics import embedding

_TRIES = 50


class RelaxedBlock(Block):
    """Targets the program's density, continued below zero, times ``sigmoid(relaxation * value)``."""

    def __init__(self, curve: TaggedCurve, relaxation: float) -> None:
        self.direct = tuple(role for role in ("theta", "lam") if role in curve.roles)
        super().__init__(curve, self.direct, ("tau", "nu", "length_scale"))
        self._relaxation = relaxation
        field = cast(OrthantField, curve.field)
        self._circle = embedding.embedding_size(field.theta.shape[-1], *field.ranges)

    def extra_moves(self, key: Array, target: Conditional, sites: Position, surrogate: Quadratic) -> Position:
        keys = jax.random.split(key, 5)
        field = target.field(sites)
        size = len(field.theta)
        direction = embedding.draw(keys[0], self._circle, size, field.nu, field.length_scale)

        def log_matern(theta: Array) -> Array:
            return log_normal(field.whitener @ theta, field.cholesky)

        sites = self._ellipse(keys[1], target, sites, "theta", direction, log_matern)
        if "lam" not in self.direct:
            return sites
        # A Cauchy is a normal whose precision is Gamma(1/2, 1/2). Given lam, that is exponential.
        root = jnp.sqrt(2 * jax.random.exponential(keys[2], (size,)) / (1 + sites["lam"] ** 2))
        direction = jax.random.normal(keys[3], (size,)) / root
        return self._ellipse(keys[4], target, sites, "lam", direction, lambda lam: -jnp.log1p(lam**2).sum())

    def _ellipse(
        self, key: Array, target: Conditional, sites: Position, role: str, direction: Array, prior: Callable
    ) -> Position:
        """Slice one vector. The ellipse accounts for its log `prior`, so that is taken off the density."""

        def log_ratio(value: Array) -> Array:
            relaxed = jax.nn.log_sigmoid(self._relaxation * value).sum()
            return target.log_density(sites | {role: value}) - prior(value) + relaxed

        point, uniforms = sites[role], jax.random.uniform(key, (_TRIES + 1,))
        hoisted = hoist(log_ratio, point)
        moved = fuse(
            lambda: slice_ellipse(
                uniforms, hoisted, point, jnp.full((), jnp.nan, point.dtype), direction, True
            )[0]
        )
        return sites | {role: moved}
