"""A formula's surface, as two main effects and their interaction.

So all that works on curves, such as the noise and the warnings, works along each input.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from constrained_gp.data import checks
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.priors.surface import SurfacePrior, unit_surface
from constrained_gp.models.shapes import SHAPES, Shape
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.models.terms import CurveTerm, Geometry, Term
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, Values

INTERACTION = "interaction"
_SHAPES, _MAX_KNOTS = ("increasing", "decreasing", "unconstrained"), 60


@dataclass(frozen=True)
class MainEffect(CurveTerm):
    """The surface along one input, averaged over the other. Its `SurfaceTerm` declares it."""

    def declare(self, constants: Geometry) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class SurfaceTerm(Term[tuple[Geometry, Geometry]]):
    """Evaluates to what the two main effects leave. If there is no intercept, the first holds the height."""

    first: MainEffect
    second: MainEffect

    @property
    def watched(self) -> str:
        return self.first.prefix + INTERACTION

    @property
    def unkept(self) -> tuple[str, ...]:
        return tuple(f"{self.first.prefix}surface_{role}_waves" for role in ("a", "b", "field"))

    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> tuple[Geometry, Geometry]:
        return self.first.prepare(predictors, geometries), self.second.prepare(predictors, geometries)

    def declare(self, constants: tuple[Geometry, Geometry]) -> dict[str, Tensor]:
        first, second, spread = self.first, self.second, self.first.mean_spread
        directions, height = (
            (first.shape.direction, second.shape.direction),
            dist.Normal(0.0, spread) if spread else 0.0,
        )
        points = control_points(Sites(first.prefix + "surface_"), directions, constants, height)
        down, across = (jnp.asarray(own.centre) for own in constants)
        rows, columns = points @ across, down @ points - down @ points @ across
        parts = {first.watched: rows, second.watched: columns, self.watched: points - rows[:, None] - columns}
        return {name: Sites("").record(name, own) for name, own in parts.items()}

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        places = self.first.index, self.second.index
        found = spline.evaluate_table(values[self.watched], *(predictors.designs[at] for at in places))
        for applies in (predictors.applies[at] for at in places):
            found = found if applies is None else applies * found
        return found

    def table(self, values: Values) -> Tensor:
        """The control points of the whole surface."""
        rows, columns = values[self.first.watched], values[self.second.watched]
        return rows[..., :, None] + columns[..., None, :] + values[self.watched]


def control_points(
    sites: Sites, directions: tuple[int, int], geometries: Sequence[Geometry], height: Hyperparameter
) -> Array:
    """Declare a surface's sites. Before any bounds, `height` is its centred mean."""
    first, second = geometries
    assert first.centre is not None and second.centre is not None
    points = unit_surface(sites.prefix, directions, (len(first.knots), len(second.knots)))
    rise = sites.draw("rise", dist.HalfCauchy(3.0 * sites.scale))
    points = rise * (points - first.centre @ points @ second.centre)
    limits = first.limits.in_units_of(sites.scale)
    points += sites.hyperparameter("level", height, positive=False)
    return sites.scale * limits.below(limits.above(points / sites.scale))


def checked_shape(shape: Shape) -> Shape:
    if shape not in (SHAPES[name] for name in _SHAPES):
        raise ValueError(f"A surface cannot be {shape.name!r} in an input. Use one of {', '.join(_SHAPES)}.")
    return shape


def checked_knots(count: int | None) -> int:
    return checks.check_count(
        "num_knots of a surface", SurfacePrior.num_knots if count is None else count, 2, _MAX_KNOTS
    )
