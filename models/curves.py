"""The terms of `fit`, for users' own programs."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers

from constrained_gp._xla import is_left_out_of_vmap, is_traced
from constrained_gp.data import checks
from constrained_gp.data.columns import ColumnLike, read_column
from constrained_gp.models import limits, noise
from constrained_gp.models.functions import NUM_INNOVATIONS, Collector, Function, check_place, unit_place
from constrained_gp.models.knots import check_knots, place_knots
from constrained_gp.models.plates import Plate, outside_plate
from constrained_gp.models.priors import PRIORS, Prior, Threshold
from constrained_gp.models.recipes import Recipe
from constrained_gp.models.shapes import ShapeLike, read_shape
from constrained_gp.models.sites import BEYOND, Hyperparameter, Sites
from constrained_gp.models.terms import CurveTerm, Geometry
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import look_up


def function(
    name: str,
    *,
    shape: ShapeLike = "increasing",
    prior: Prior | str = "threshold",
    domain: tuple[float, float] | None = None,
    num_knots: int | None = None,
    knots: ColumnLike | None = None,
    bounds: limits.Bounds | None = None,
    through: tuple[float, float] | None = None,
    pool: bool = False,
    scale: Hyperparameter | None = None,
    intercept: Hyperparameter | None = None,
    length_scale: Hyperparameter | None = None,
    sharpness: Hyperparameter | None = None,
    tau: Hyperparameter | None = None,
    nu: Hyperparameter | None = None,
) -> Function:
    """Sample a curve of a known shape inside a NumPyro program. In a plate, sample one for each member.

    Each hyperparameter, from `scale` on, is a number, a NumPyro distribution, or the value of a site of your
    own. In a plate without `pool`, it may hold one value for each member.

    Args:
        name: Begins the name of every site: `name_coef`, `name_intercept`, `name_tau` and so on.
        shape: Any shape that `fit` takes.
        prior: Any prior that `fit` takes.
        domain: The span of x that the data cover. The default is (0, 1). Past it the curve is carried on.
        num_knots: How many equally spaced knots cover `domain`. The default depends on the prior.
        knots: Your own increasing knots, in place of those two, such as `knots_for` gives.
        bounds: (low, high), with None for an open side.
        through: A point (x, y) that every draw passes through, in place of `intercept`.
        pool: Whether the members of the plate vary about a common curve, by amounts that are learnt.
        scale: About how far the curve moves. By default it is half the distance between two bounds; failing
            those, it is learnt under the threshold prior, and 1 under others.
        intercept: The curve at the left end. The default is Cauchy(0, 10 scale). Pass 0 in a sum of terms.
            With `bounds`, any but a plain number applies before the curve is brought within them.
        length_scale: The Matérn length scale, as a fraction of `domain`. The default depends on the prior.
        sharpness: The rate of the threshold prior's exponential.
        tau: What the prior multiplies all coefficients by, in units of `scale`.
        nu: The Matérn smoothness. The default is Uniform(0.5, 1); the threshold prior's is always 1.5.

    >>> with handlers.seed(rng_seed=0):
    ...     f = function("f", shape="decreasing", domain=(0, 30))
    >>> bool(f(0) >= f(10) >= f(45)) and bool(f.slope(10) <= 0)
    True
    """
    if any(map(is_traced, jax.tree.leaves((domain, knots, through)))) or any(
        isinstance(bound, Array) for bound in jax.tree.leaves(bounds)
    ):
        raise ValueError(
            "domain, knots, bounds and through must be plain numbers, not sampled or traced. Give the curve "
            "fixed ones, and scale x or the result yourself, as in top * f(x) with bounds=(0, 1)."
        )
    term, (low, high) = CurveTerm(read_shape(shape), Prior.read(prior, PRIORS)), limits.read_bounds(bounds)
    (start, end), unit = read_knots(knots, num_knots, domain, term.prior.num_knots)
    if through is not None and intercept is not None:
        raise ValueError("through and intercept both fix the curve's height. Pass only one of the two.")
    if bounds is not None and np.isscalar(intercept):
        through = (start, float(np.asarray(intercept)))
    if through is not None:
        at, height = limits.check_point(through, (low, high))
        through = ((at - start) / (end - start), height)
    geometry = Geometry(unit, limits.place_limits(term.shape.direction, unit, low, high, through))
    settings = {"nu": nu, "length_scale": length_scale, "sharpness": sharpness, "tau": tau}
    recipe = Recipe(term, geometry, (low, high), scale, intercept, settings)
    blank = Function(
        term, unit, (start, end), (low, high), {}, jnp.zeros(0), domain is None and knots is None
    )
    with outside_plate() as plate, handlers.trace() as trace:
        sampled = _sample(blank, recipe, Sites(name and f"{name}_"), plate, pool)
    check_transforms(trace)
    # A scope may have added to the name.
    points = [key for key in trace if key.endswith("control_points")][-1]
    Collector.offer(points.removesuffix("control_points").removesuffix("_"), sampled)
    return sampled


def curve(name: str, x: ArrayLike, **options: Any) -> Array:
    """Sample a curve, and return its values at x. This is ``function(name, **options)(x)``.

    Args:
        name: Begins the name of every site.
        x: Points, of any shape.
        **options: Those of `function`.
    """
    sampled = function(name, **options)
    if sampled.plate and np.size(x) == sampled.plate.size > 1 and np.ndim(x) == -sampled.plate.dim == 1:
        raise ValueError(
            f"In plate {sampled.plate.name!r}, each x would get a curve of its own. For one curve, call "
            "`curve` outside any plate. For one for each member, use `models.function`."
        )
    return sampled(x)


def _sample(blank: Function, recipe: Recipe, sites: Sites, plate: Plate | None, pool: bool) -> Function:
    # This site is there even if no x needs it, since a program's sites must not depend on its data.
    innovations = functools.partial(sites.normals, BEYOND, NUM_INNOVATIONS)
    if plate is None:
        if pool:
            raise ValueError("pool=True pools the members of a plate. Call it inside `numpyro.plate`.")
        return dataclasses.replace(blank, sites=recipe.alone(sites), innovations=innovations())
    if pool:
        (members, own), shared = recipe.pooled(sites.prefix, plate), innovations()
        common = dataclasses.replace(blank, sites=own, innovations=shared)
        normals = jnp.broadcast_to(shared, (plate.size, NUM_INNOVATIONS))
        return dataclasses.replace(blank, sites=members, innovations=normals, plate=plate, common=common)
    members = recipe.in_plate(sites, plate)
    with plate.enter():
        return dataclasses.replace(blank, sites=members, innovations=innovations(), plate=plate)


def check_transforms(trace: dict[str, dict]) -> None:
    site = next((site for site in trace.values() if site["type"] == "sample"), {})
    if "_scan_current_index" in site.get("infer", {}):
        raise ValueError(
            "A curve cannot be sampled inside `scan`. Sample it with `models.function` before the loop, in a "
            "plate if each step needs its own, and call that inside."
        )
    if is_left_out_of_vmap(site.get("kwargs", {}).get("rng_key")):
        raise ValueError(
            "Under `vmap` every row would get the same curve. For separate curves, call `models.function` in "
            "a `numpyro.plate`. For one curve, call it outside `vmap`."
        )


def varying_noise(
    name: str, x: ArrayLike, *, domain: tuple[float, float] | None = None, knots: ColumnLike | None = None
) -> Array:
    """Sample how the size of the noise changes with x, as `fit` does. Returns factors near 1.

    Args:
        name: Begins the name of its site, `name_noise_waves`.
        x: Points. Past `domain`, the noise stays as at the nearer end.
        domain: As for `function`.
        knots: As for `function`.
    """
    (low, high), unit = read_knots(knots, None, domain, Threshold.num_knots)
    place = unit_place(x, (low, high))
    if isinstance(place, np.ndarray):
        check_place(place, domain is None and knots is None)
    design = spline.locate(place, unit)
    shifts = noise.log_shift(jnp.zeros(()), noise.wave_weights(f"{name}_", False), 0.0, len(unit) - 1)
    return jnp.exp(look_up(shifts, design.cell))


def knots_for(x: ColumnLike, num_knots: int = Threshold.num_knots) -> np.ndarray:
    """Return knots placed as `fit` does, which crowd where x does. Call it outside the program.

    Args:
        x: The predictor.
        num_knots: How many.
    """
    values = read_column(x, "x", times=False).values
    return place_knots(values, num_knots, checks.check_domain((values.min(), values.max())), True)


def read_knots(
    knots: ColumnLike | None, count: int | None, domain: tuple[float, float] | None, default: int
) -> tuple[tuple[float, float], np.ndarray]:
    """Return the domain, and the knots on [0, 1]."""
    domain = None if domain is None else checks.check_domain(domain)
    if knots is None:
        count = checks.check_count("num_knots", default if count is None else count, 2, checks.MAX_KNOTS)
        return domain or (0.0, 1.0), np.linspace(0, 1, count)
    given = check_knots(read_column(knots, "knots", times=False).values, count, domain)
    return (float(given[0]), float(given[-1])), (given - given[0]) / np.ptp(given)
