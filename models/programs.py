"""One regression program for each prior: a curve, plus Gaussian noise of constant size."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro import handlers

from constrained_gp._xla import is_traced
from constrained_gp.data import checks
from constrained_gp.models.curves import function
from constrained_gp.models.functions import NUM_INNOVATIONS
from constrained_gp.models.limits import read_bounds
from constrained_gp.models.priors import PRIORS, Prior
from constrained_gp.models.sites import BEYOND, Hyperparameter, learnt

_DOCSTRING = """The NumPyro program ``y ~ Normal(curve(x), sigma)`` under the {} prior.

It takes y as it is. Sites: `coef`, `control_points`, `y`, and those hyperparameters that are learnt.

Args:
    x: The predictor.
    y: The response, or None to draw it.
    sigma: A number or a distribution. The default is HalfCauchy(1).
    **options: Those of `function`.
"""


def _program(prior: Prior) -> Callable[..., None]:
    def program(
        x: ArrayLike, y: ArrayLike | None = None, *, sigma: Hyperparameter | None = None, **options: Any
    ) -> None:
        if np.ndim(x) != 1:
            raise ValueError(f"x must be one-dimensional, got shape {np.shape(x)}.")
        if y is not None and np.shape(y) != np.shape(x):
            raise ValueError(f"x and y must have the same length, got {np.shape(x)} and {np.shape(y)}.")
        if y is not None and not is_traced(y):
            checks.check_finite("y", y := np.array(y, dtype=float))
        # These programs keep the paper's scale, unless two bounds give the threshold prior one.
        if not (prior.takes_scale and np.isfinite(read_bounds(options.get("bounds"))).all()):
            options = {"scale": 1.0} | options
        with contextlib.ExitStack() as stack:
            if y is not None or not _may_be_outside(x, options):
                # Only a forecast needs this site.
                stack.enter_context(handlers.block(hide=[BEYOND]))
                stack.enter_context(handlers.substitute(data={BEYOND: jnp.zeros(NUM_INNOVATIONS)}))
            sampled = function("", prior=prior, **options)
        if y is not None and not is_traced(x):
            checks.check_finite("x", np.asarray(x))
            checks.check_inside(np.asarray(x), sampled.domain)
        values = sampled(x)
        noise = learnt("sigma", dist.HalfCauchy(1.0) if sigma is None else sigma)
        with numpyro.plate("row", len(values)):
            numpyro.sample("y", dist.Normal(values, noise), obs=y)

    program.__name__ = program.__qualname__ = prior.name
    program.__doc__ = _DOCSTRING.format(prior.name)
    return program


def _may_be_outside(x: ArrayLike, options: dict[str, Any]) -> bool:
    ends = next(ends for ends in (options.get("knots"), options.get("domain"), (0, 1)) if ends is not None)
    return is_traced(x) or bool(np.any((np.asarray(x) < np.min(ends)) | (np.asarray(x) > np.max(ends))))


threshold, truncated_normal, global_shrinkage, global_local = map(_program, PRIORS.values())
