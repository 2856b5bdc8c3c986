"""A surface for users' own programs."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers

from constrained_gp.data.columns import ColumnLike
from constrained_gp.models import curves, limits
from constrained_gp.models.functions import check_place, unit_place
from constrained_gp.models.plates import outside_plate
from constrained_gp.models.recipes import default_height, read_scale
from constrained_gp.models.shapes import read_shape
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.models.surface_term import checked_knots, checked_shape, control_points
from constrained_gp.models.terms import Geometry
from constrained_gp.numerics import spline


@dataclasses.dataclass(frozen=True, eq=False)
class SurfaceFunction:
    """What `models.surface` returns. Call it at any points, as often as you like."""

    table: Array  # of control points
    knots: list[np.ndarray]  # on [0, 1]
    domains: list[tuple[float, float]]
    bounds: tuple[float, float]
    has_default_domains: bool

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Array:
        """Return the surface at a and b, which broadcast together."""
        shape, designs, past = jnp.broadcast_shapes(np.shape(a), np.shape(b)), [], jnp.zeros(())
        for axis, (x, knots, domain) in enumerate(zip((a, b), self.knots, self.domains, strict=True)):
            place = unit_place(x, domain)
            place = place.__array_namespace__().broadcast_to(place, shape).ravel()
            designs.append(spline.locate(place.clip(0, 1), knots))
            if not (isinstance(place, np.ndarray) and check_place(place, self.has_default_domains)):
                mean = self.table.mean(1 - axis)
                past += spline.evaluate(mean, spline.locate(place, knots)) - spline.evaluate(
                    mean, designs[-1]
                )
        values, (low, high) = (spline.evaluate_table(self.table, *designs) + past).reshape(shape), self.bounds
        # A clip would halve the gradient of a value on a bound.
        return jnp.where(values < low, low, jnp.where(values > high, high, values))


def surface(
    name: str,
    *,
    shapes: tuple[str, str] = ("increasing", "increasing"),
    domains: Sequence[tuple[float, float]] | None = None,
    num_knots: int | None = None,
    knots: Sequence[ColumnLike] | None = None,
    bounds: limits.Bounds | None = None,
    scale: Hyperparameter | None = None,
    level: Hyperparameter | None = None,
) -> SurfaceFunction:
    """Sample a surface of a known shape in two inputs inside a NumPyro program.

    Args:
        name: Begins the name of every site. `name_table` holds the control points.
        shapes: "increasing", "decreasing" or "unconstrained", for each input.
        domains: The span of each input that the data cover. The default is (0, 1) for both.
        num_knots: How many equally spaced knots cover each. The default is 15.
        knots: Your own for each input, in place of those two, such as ``knots_for(a, 15)`` gives.
        bounds: (low, high), with None for an open side.
        scale: About a third of how far it moves. As for `function`, two bounds set it, or else it is learnt.
        level: Its mean over the control points, before any bounds. Pass 0 in a sum of terms.

    >>> with handlers.seed(rng_seed=0):
    ...     g = surface("g", shapes=("increasing", "decreasing"), domains=((0, 1), (0, 5)))
    >>> bool(g(0.2, 7) <= g(0.2, 1) <= g(0.9, 1))
    True
    """
    for role, pair in {"shapes": shapes, "domains": domains, "knots": knots}.items():
        if pair is not None and (len(pair) != 2 or (role != "shapes" and not all(map(np.ndim, pair)))):
            raise ValueError(f"{role} must hold two, one for each input, got {pair!r}.")
    first, second = (checked_shape(read_shape(shape)).direction for shape in shapes)
    pairs = zip(
        (None, None) if knots is None else knots, (None, None) if domains is None else domains, strict=True
    )
    ends, units = zip(
        *(curves.read_knots(own, num_knots, span, checked_knots(num_knots)) for own, span in pairs),
        strict=True,
    )
    low, high = limits.read_bounds(bounds)
    bounded = limits.place_limits(0, units[0], low, high, None)
    geometries = [
        Geometry(own, bounded, centre=np.full(checked_knots(len(own)) + 1, 1 / (len(own) + 1)))
        for own in units
    ]
    with outside_plate() as plate, handlers.trace() as trace:
        if plate:
            raise ValueError(
                f"A surface cannot be sampled in plate {plate.name!r}. Sample it before, and call it there."
            )
        sites = Sites(f"{name}_")
        sites = dataclasses.replace(sites, scale=read_scale(sites, scale, (low, high), True))
        height = default_height((low, high), sites.scale) if level is None else level
        table = sites.record("table", control_points(sites, (first, second), geometries, height))
    curves.check_transforms(trace)
    return SurfaceFunction(table, list(units), list(ends), (low, high), domains is None and knots is None)
