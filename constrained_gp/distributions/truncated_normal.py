"""The multivariate normal truncated to a box."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from constrained_gp.distributions import sampling
from constrained_gp.distributions.box import Box
from constrained_gp.distributions.probability import log_box_probability


class TruncatedMultivariateNormal(Distribution):
    """N(loc, cov) restricted to ``low <= x <= high``. Bounds may be infinite.

    >>> orthant = TruncatedMultivariateNormal(jnp.zeros(2), jnp.array([[1.0, 0.5], [0.5, 1.0]]))
    >>> round(float(jnp.exp(orthant.log_normalizer())), 3)
    0.333
    """

    pytree_data_fields: tuple[str, ...] = ("loc", "cov", "low", "high")

    def __init__(
        self, loc: ArrayLike, cov: ArrayLike, low: ArrayLike = 0.0, high: ArrayLike = math.inf
    ) -> None:
        self.cov = jnp.asarray(cov, dtype=float)
        shape = self.cov.shape[-1:]
        self.loc, self.low, self.high = (
            jnp.broadcast_to(jnp.asarray(value, dtype=float), shape) for value in (loc, low, high)
        )
        super().__init__(event_shape=shape)

    @property
    def support(self) -> Box:
        return Box(self.low, self.high)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        box = (self.low - self.loc, self.high - self.loc)
        draws = sampling.draw(key, *jax.lax.stop_gradient((self.cov, *box)), math.prod(sample_shape))
        return jnp.clip(self.loc + draws, self.low, self.high).reshape(sample_shape + self.event_shape)

    def log_prob(self, value: Array) -> Array:
        cholesky = jnp.linalg.cholesky(self.cov)
        offset = value - self.loc
        whitened = solve_triangular(cholesky, offset.reshape(-1, len(cholesky)).T, lower=True).T
        log_density = log_normal(whitened.reshape(offset.shape), cholesky) - self.log_normalizer()
        return jnp.where(self.support(value), log_density, -jnp.inf)

    def log_normalizer(self) -> Array:
        """Return the log probability of the box under the untruncated normal."""
        return log_box_probability(self.cov, self.low - self.loc, self.high - self.loc, 4096)[0]


def log_normal(whitened: Array, cholesky: Array) -> Array:
    """Return the normal log density at ``loc + cholesky @ whitened``."""
    log_scale = jnp.log(jnp.diag(cholesky)).sum() + len(cholesky) * math.log(2 * math.pi) / 2
    return -jnp.sum(whitened**2, -1) / 2 - log_scale
