"""The three priors of "Mass-shifting phenomenon of truncated multivariate normal priors", section 4."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models.priors.base import Prior
from constrained_gp.models.priors.orthant import MaternOrthant, Ranges, hyperparameter_range
from constrained_gp.models.sites import Field, Hyperparameter, Request, Sites
from constrained_gp.numerics.arrays import Randomness, Tensor, namespace


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OrthantField(Field):
    """``coef = tau * lam * theta``, with `theta` a Matérn normal on the orthant."""

    tau: Array
    lam: Array
    theta: Array
    nu: Array
    length_scale: Array
    cholesky: Array
    whitener: Array
    ranges: Ranges = dataclasses.field(metadata={"static": True})

    def coef(self) -> Array:
        return self.tau * self.lam * self.theta

    def edges(self) -> Array:
        return jnp.array([[self.theta[end], self.length_scale, self.tau] for end in (0, -1)])


class TruncatedNormal(Prior):
    """``coef = theta``, a Matérn normal on the positive orthant. `nu` and `length_scale` are as for `fit`."""

    nu: Hyperparameter | None = None
    length_scale: Hyperparameter | None = None

    adapts, reported, unkept = False, ("length_scale", "nu", "tau"), ("theta", "lam")
    has_local_scales = False

    def declare(self, sites: Sites, request: Request) -> OrthantField:
        settings = {
            "nu": dist.Uniform(0.5, 1.0) if self.nu is None else self.nu,
            "length_scale": dist.Uniform(0.1, 1.0) if self.length_scale is None else self.length_scale,
        }
        nu, length_scale = (sites.hyperparameter(*item) for item in settings.items())
        nu_range, scale_range = (hyperparameter_range(*item) for item in settings.items())
        orthant = MaternOrthant(request.size, nu, length_scale, ranges := (nu_range, scale_range))
        theta = sites.sample("theta", orthant, start=np.ones(request.size))
        tau, lam = self._global_scale(sites), jnp.ones(())
        if self.has_local_scales:
            # Unvalidated, its density goes on below zero, where the relaxed sampler goes.
            half_cauchy = dist.HalfCauchy(1.0, validate_args=False)
            local = dist.Independent(half_cauchy.expand([request.size]), 1, validate_args=False)
            lam = sites.sample("lam", local, start=np.ones(request.size))
        return OrthantField(tau, lam, theta, nu, length_scale, orthant.cholesky, orthant.whitener, ranges)

    def _global_scale(self, sites: Sites) -> Array:
        return jnp.ones(())

    def extrapolate(self, edge: Tensor, steps: np.ndarray, rng: Randomness, signed: bool) -> Tensor:
        """A truncated field has no consistent extension, so this is a Matérn 1/2 field reflected at zero."""
        theta, length_scale, tau = (xp := namespace(edge)).moveaxis(edge, -1, 0)
        coefs = []
        for step in steps:
            kept = xp.exp(-step / length_scale)
            theta = abs(kept * theta + xp.sqrt(1 - kept**2) * rng.standard_normal(theta.shape))
            coefs.append(tau * theta * (abs(rng.standard_cauchy(tau.shape)) if self.has_local_scales else 1))
        return xp.stack(coefs, -1)


class GlobalShrinkage(TruncatedNormal):
    """``coef = tau * theta``, with `tau` half-Cauchy unless it is set."""

    tau: Hyperparameter | None = dataclasses.field(default=None, repr=False)

    def _global_scale(self, sites: Sites) -> Array:
        if self.tau is None:
            return sites.sample("tau", dist.HalfCauchy(1.0, validate_args=False), start=1.0)
        return sites.hyperparameter("tau", self.tau)


class GlobalLocal(GlobalShrinkage):
    """``coef = tau * lam * theta``, with `tau` and each `lam` half-Cauchy."""

    has_local_scales = True
