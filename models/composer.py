"""Puts a prior and a shape together as a curve."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from constrained_gp import checks, spline
from constrained_gp.models.priors import PRIORS
from constrained_gp.models.shapes import SHAPES
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.precompute import is_traced

# Up to this many entries, a dense design matrix beats indexing.
DENSE_LIMIT = 2**15


def curve(
    name: str,
    x: ArrayLike,
    *,
    shape: str = "increasing",
    prior: str = "threshold",
    num_knots: int | None = None,
    domain: tuple[float, float] = (0, 1),
    nu: Hyperparameter | None = None,
    length_scale: Hyperparameter | None = None,
    intercept: Hyperparameter | None = None,
) -> Array:
    """Sample a curve of a known shape inside a NumPyro program, and return its values at x.

    Each hyperparameter is a number (fixed) or a NumPyro distribution (learnt).

    Args:
        name: Begins the name of every site: `name_coef`, `name_intercept`, `name_tau` and so on.
        x: Points inside `domain`, of any shape.
        shape: "increasing" or "decreasing".
        prior: "threshold", "truncated_normal", "global_shrinkage" or "global_local".
        num_knots: How many equally spaced knots cover `domain`. The default depends on the prior.
        domain: The two ends of the curve.
        nu: The Matérn smoothness. The default is Uniform(0.5, 1); the threshold prior's is always 1.5.
        length_scale: The Matérn length scale, as a fraction of `domain`. The default depends on the prior.
        intercept: The curve at the left end. The default is Cauchy(0, 10). Pass 0 in a sum of terms.

    >>> import numpyro
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     values = curve("f", np.array([0.0, 10.0, 30.0]), shape="decreasing", domain=(0, 30))
    >>> bool(values[0] >= values[1] >= values[2])
    True
    """
    domain = checks.check_domain(domain)
    sites = Sites(f"{name}_" if name else "")
    points = control_points(sites, shape, prior, num_knots, nu, length_scale, intercept)
    count = len(points) - 1
    if not is_traced(x):
        x = np.asarray(x)
        checks.check_finite("x", x)
        checks.check_inside(x, domain)
        x = x.astype(float)
    position = (x - domain[0]) / (domain[1] - domain[0])
    return values_at(points, spline.locate(position, np.linspace(0, 1, count)))


def control_points(
    sites: Sites,
    shape: str,
    prior: str,
    num_knots: int | None,
    nu: Hyperparameter | None,
    length_scale: Hyperparameter | None,
    intercept: Hyperparameter | None,
    centre: Array | None = None,
) -> Array:
    """Declare a curve's sites and return its control points.

    With `centre`, weights on the control points that sum to 1, the `intercept` setting applies to
    that average of the curve, named `level`. Data fix it almost independently of the slopes.
    """
    chosen_shape, chosen_prior = checks.choose("shape", shape, SHAPES), checks.choose("prior", prior, PRIORS)
    num_knots = chosen_prior.num_knots if num_knots is None else num_knots
    num_knots = checks.check_count("num_knots", num_knots, 2, checks.MAX_KNOTS)
    points = chosen_shape.control_points(chosen_prior.coef(sites, num_knots, nu, length_scale))
    setting = dist.Cauchy(0.0, 10.0) if intercept is None else intercept
    start = sites.hyperparameter(
        "intercept" if centre is None else "level", setting, positive=False, tag=False
    )
    if centre is not None:
        start = sites.record("intercept", start - centre @ points)
    return sites.record("control_points", start + points)


def values_at(points: Array, design: spline.Design) -> Array:
    """Evaluate a spline inside a program."""
    if design.cell.size * len(points) <= DENSE_LIMIT:
        return jnp.asarray(spline.design_matrix(design, len(points) - 1)) @ points
    return spline.evaluate(points, design)
