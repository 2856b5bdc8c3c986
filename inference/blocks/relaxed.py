"""The paper's sampler (Appendix D.2): a sigmoid in place of the orthant, and ellipses from the prior."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from constrained_gp import embedding
from constrained_gp.distributions.truncated_normal import log_normal
from constrained_gp.inference.blocks.base import Block, Conditional
from constrained_gp.inference.moves.ellipse import slice_ellipse
from constrained_gp.inference.program import Curve, Position
from constrained_gp.inference.staging import fuse, hoist
from constrained_gp.models.published_priors import OrthantField
from constrained_gp.models.quadratic import Quadratic

_TRIES = 50


class RelaxedBlock(Block):
    """Targets the program's density, carried on below zero, times ``sigmoid(relaxation * value)``."""

    def __init__(self, curve: Curve, relaxation: float) -> None:
        self.direct = tuple(role for role in ("theta", "lam") if role in curve.roles)
        super().__init__(curve, self.direct, ("tau", "nu", "length_scale"))
        self._relaxation = relaxation
        self._circle = embedding.embedding_size(curve.field.theta.shape[0], *curve.field.ranges)

    # Neither vector takes part in the joint moves.
    def frame(self, field: OrthantField, likelihood: Quadratic) -> None:
        return None

    def whiten(self, frame: None, sites: Position) -> Array:
        return jnp.zeros(0)

    def colour(self, frame: None, whitened: Array) -> tuple[Position, Array]:
        return {}, jnp.zeros(())

    def extra_moves(
        self, key: Array, target: Conditional, sites: Position, likelihood: Quadratic
    ) -> Position:
        keys = jax.random.split(key, 5)
        field = target.field(sites)
        size = len(field.theta)
        direction = embedding.draw(keys[0], self._circle, size, field.nu, field.length_scale)
        sites = self._ellipse(
            keys[1],
            target,
            sites,
            "theta",
            direction,
            lambda theta: log_normal(field.whitener @ theta, field.cholesky),
        )
        if "lam" in self.direct:
            # A Cauchy is a normal whose precision is Gamma(1/2, 1/2). Given lam, that is exponential.
            root = jnp.sqrt(2 * jax.random.exponential(keys[2], (size,)) / (1 + sites["lam"] ** 2))
            direction = jax.random.normal(keys[3], (size,)) / root
            sites = self._ellipse(
                keys[4], target, sites, "lam", direction, lambda lam: -jnp.log1p(lam**2).sum()
            )
        return sites

    def _ellipse(
        self,
        key: Array,
        target: Conditional,
        sites: Position,
        role: str,
        direction: Array,
        log_prior: Callable[[Array], Array],
    ) -> Position:
        """Slice one vector. The ellipse accounts for its prior, so `log_prior` is taken off the density."""

        def excess(value: Array) -> Array:
            soft_wall = jax.nn.log_sigmoid(self._relaxation * value).sum()
            return target.log_density(sites | {role: value}) - log_prior(value) + soft_wall

        point, levels = sites[role], jax.random.uniform(key, (_TRIES + 1,))
        hoisted = hoist(excess, point)
        moved = fuse(
            lambda: slice_ellipse(levels, hoisted, point, hoisted(point), direction, jnp.array(True))[0]
        )
        return sites | {role: moved}
