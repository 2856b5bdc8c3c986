"""One regression program for each prior: a curve, plus Gaussian noise of constant size."""

from collections.abc import Callable

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from constrained_gp import checks
from constrained_gp.models.composer import curve
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.precompute import is_traced

_DOCSTRING = """The NumPyro program ``y ~ Normal(curve(x), sigma)`` under the {prior} prior.

{formula}

It takes y as it is. `sigma` is a number or a distribution, HalfCauchy(1) by default. The other
options are those of `curve`. Sites: `coef`, `control_points`, `y`, and those hyperparameters that
are learnt.
"""


def _program(prior: str, formula: str) -> Callable[..., None]:
    def program(
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        shape: str | tuple[str, ...] = "increasing",
        num_knots: int | None = None,
        domain: tuple[float, float] = (0, 1),
        nu: Hyperparameter | None = None,
        length_scale: Hyperparameter | None = None,
        sigma: Hyperparameter | None = None,
        intercept: Hyperparameter | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        through: tuple[float, float] | None = None,
    ) -> None:
        if np.ndim(x) != 1:
            raise ValueError(f"x must be one-dimensional, got shape {np.shape(x)}.")
        if y is not None and np.shape(y) != np.shape(x):
            raise ValueError(
                f"x and y must have the same length, got shapes {np.shape(x)} and {np.shape(y)}."
            )
        if y is not None and not is_traced(y):
            y = np.array(y, dtype=float)
            checks.check_finite("y", y)
        values = curve(
            "",
            x,
            shape=shape,
            prior=prior,
            num_knots=num_knots,
            domain=domain,
            nu=nu,
            length_scale=length_scale,
            intercept=intercept,
            bounds=bounds,
            through=through,
        )
        noise = Sites("").hyperparameter("sigma", dist.HalfCauchy(1.0) if sigma is None else sigma, tag=False)
        with numpyro.plate("row", len(values)):
            numpyro.sample("y", dist.Normal(values, noise), obs=y)

    program.__name__ = program.__qualname__ = prior
    program.__doc__ = _DOCSTRING.format(prior=prior, formula=formula)
    return program


threshold = _program("threshold", "A Gaussian field is cut at zero, so slopes can be exactly zero.")
truncated_normal = _program("truncated_normal", "``coef = theta``, a Matérn normal on the positive orthant.")
global_shrinkage = _program("global_shrinkage", "``coef = tau * theta``, with `tau` half-Cauchy.")
global_local = _program(
    "global_local", "``coef = tau * lam * theta``, with `tau` and each `lam` half-Cauchy."
)
