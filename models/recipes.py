"""Declares the sites of a user's curve: alone, for each member of a plate, or pooled."""

import dataclasses
import math
from typing import Any, TypeAlias, TypeGuard

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models import pooling
from constrained_gp.models.plates import Plate, for_each_member
from constrained_gp.models.sites import Hyperparameter, Sites, check_setting
from constrained_gp.models.terms import CurveTerm, Geometry

# A curve's sites by role, with what it takes to extrapolate.
Declared: TypeAlias = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A curve's options, once read. None leaves a hyperparameter to its default."""

    term: CurveTerm
    geometry: Geometry
    bounds: tuple[float, float]
    scale: Hyperparameter | None
    intercept: Hyperparameter | None
    settings: dict[str, Hyperparameter | None]  # of the prior

    def alone(self, sites: Sites) -> Declared:
        return self._declare(sites)[0]

    def in_plate(self, sites: Sites, plate: Plate) -> Declared:
        def declare(own: Sites, index: Array) -> Declared:
            scale, intercept = (_pick(each, plate, index) for each in (self.scale, self.intercept))
            settings = {name: _pick(each, plate, index) for name, each in self.settings.items()}
            return dataclasses.replace(self, scale=scale, intercept=intercept, settings=settings).alone(own)

        with plate.enter():
            return for_each_member(sites, plate.size, declare)

    def pooled(self, prefix: str, plate: Plate) -> tuple[Declared, Declared]:
        """Return the members, and the common curve."""
        given = self.intercept
        is_learnt = isinstance(given, dist.Distribution | None)
        recipe = (
            dataclasses.replace(self, intercept=jnp.mean(jnp.asarray(given))) if _is_vector(given) else self
        )
        common, term, common_sites, coef = recipe._declare(Sites(f"{prefix}common_"))
        sites = Sites(prefix, scale=common_sites.scale)

        def height(index: Array) -> Array:
            return common.get("level", common["intercept"]) if is_learnt else _pick(given, plate, index)

        members = pooling.members(sites, plate, term, self.geometry, common, coef, height, is_learnt)
        with plate.enter():
            return members | {
                role: sites.record(role, members[role]) for role in ("intercept", "control_points")
            }, common

    def _declare(self, sites: Sites) -> tuple[Declared, CurveTerm, Sites, Array]:
        term = dataclasses.replace(self.term, prior=self.term.prior.with_settings(**self.settings))
        sites = dataclasses.replace(
            sites, scale=read_scale(sites, self.scale, self.bounds, term.prior.takes_scale)
        )
        intercept = default_height(self.bounds, sites.scale) if self.intercept is None else self.intercept
        coef = term.coef(sites, len(self.geometry.knots))
        points = term.place(
            sites, self.geometry, term.shape.steps(sites, coef, self.geometry.knots), intercept
        )
        field, gain = (
            sites.fields[-1],
            sites.scale / term.coef_scale(sites) if term.shape.is_proportional else 1,
        )
        ends = {
            "edges": field.edges(),
            "steepest": jnp.abs(field.coef()).max(),
            "gains": jnp.full(2, gain, float),
        }
        return {"intercept": points[0]} | sites.values | ends, term, sites, coef


def read_scale(
    sites: Sites, scale: Hyperparameter | None, bounds: tuple[float, float], can_learn: bool
) -> Array | float:
    if scale is not None:
        check_setting("scale", scale)
        return sites.draw("scale", scale) if isinstance(scale, dist.Distribution) else scale
    if math.isfinite(width := bounds[1] - bounds[0]):
        return width / 2
    if not can_learn:
        return 1.0
    # Half of this law lies within a factor of 4 of 1, and a twentieth of it beyond a factor of 1,000.
    magnitude = sites.draw("magnitude", dist.Normal())
    return sites.record("scale", jnp.exp(jnp.clip(jnp.exp(magnitude) - jnp.exp(-magnitude), -35, 35)))


def default_height(bounds: tuple[float, float], scale: Array | float) -> dist.Distribution:
    low, high = bounds
    if math.isfinite(high - low):
        return dist.Normal((low + high) / 2, (high - low) / 2)
    return dist.Cauchy(next(filter(math.isfinite, (low, high, 0.0))), 10 * scale)


def _is_vector(setting: Any) -> TypeGuard[Array]:
    return not isinstance(setting, dist.Distribution) and np.ndim(setting) > 0


def _pick(setting: Hyperparameter | None, plate: Plate, index: Array) -> Any:
    """Return one member's setting, if each has its own."""
    if not _is_vector(setting):
        return setting
    if np.size(setting) != plate.size:
        raise ValueError(
            f"A setting of shape {np.shape(setting)} is neither one number nor one for each of the "
            f"{plate.size} members of plate {plate.name!r}."
        )
    return jnp.asarray(setting, float).ravel()[index]
