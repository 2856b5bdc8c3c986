"""The three priors of "Mass-shifting phenomenon of truncated multivariate normal priors", section 4."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models.orthant import MaternOrthant, Range, hyperparameter_range
from constrained_gp.models.sites import Hyperparameter, Request, Sites

NUM_KNOTS = 50


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OrthantField:
    """``coef = tau * lam * theta``, with `theta` a Matérn normal on the orthant."""

    tau: Array
    lam: Array
    theta: Array
    nu: Array
    length_scale: Array
    cholesky: Array
    whitener: Array
    ranges: tuple[Range, Range] = dataclasses.field(metadata={"static": True})

    def coef(self) -> Array:
        return self.tau * self.lam * self.theta

    def edges(self) -> Array:
        """What `carry_on` needs at each end."""
        return jnp.array([[self.theta[end], self.length_scale, self.tau] for end in (0, -1)])


def published(
    sites: Sites,
    request: Request,
    nu: Hyperparameter | None,
    length_scale: Hyperparameter | None,
    *,
    global_scale: bool,
    local_scales: bool,
) -> Array:
    """Declare the prior's sites and return `coef`. Scales that are off stay at 1."""
    num_knots = request.num_knots + request.extra
    settings = {
        "nu": dist.Uniform(0.5, 1.0) if nu is None else nu,
        "length_scale": dist.Uniform(0.1, 1.0) if length_scale is None else length_scale,
    }
    nu, length_scale = (jnp.asarray(sites.hyperparameter(*item), dtype=float) for item in settings.items())
    nu_range, scale_range = (hyperparameter_range(*item) for item in settings.items())
    orthant = MaternOrthant(num_knots, nu, length_scale, (nu_range, scale_range))
    theta = sites.sample("theta", orthant, start=np.ones(num_knots))
    # Unvalidated, its density carries on below zero, where the relaxed sampler goes.
    half_cauchy = dist.HalfCauchy(1.0, validate_args=False)
    tau = lam = jnp.ones(())
    if global_scale:
        tau = sites.sample("tau", half_cauchy, start=1.0)
    if local_scales:
        local = dist.Independent(half_cauchy.expand([num_knots]), 1, validate_args=False)
        lam = sites.sample("lam", local, start=np.ones(num_knots))
    ranges = (nu_range, scale_range)
    coef = sites.coef(
        OrthantField(tau, lam, theta, nu, length_scale, orthant.cholesky, orthant.whitener, ranges)
    )
    return coef if request.lean is None else request.lean * coef


def carry_on(
    edge: np.ndarray, steps: np.ndarray, rng: np.random.Generator, signed: bool, *, local_scales: bool
) -> np.ndarray:
    """Run the field on from one end. Returns `coef` after each step.

    A truncated field has no consistent extension, so a Matérn 1/2 field reflected at zero stands in.
    """
    theta, length_scale, tau = np.moveaxis(edge, -1, 0)
    coefs = []
    for step in steps:
        kept = np.exp(-step / length_scale)
        theta = np.abs(kept * theta + np.sqrt(1 - kept**2) * rng.standard_normal(theta.shape))
        coefs.append(tau * theta * (np.abs(rng.standard_cauchy(theta.shape)) if local_scales else 1))
    return np.stack(coefs, -1)
