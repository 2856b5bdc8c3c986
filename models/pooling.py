"""Curves that vary about a common one: in height, in size, in place along x, and in their finer shape."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models.plates import Plate, Replay
from constrained_gp.models.shapes import Shape
from constrained_gp.models.sites import SCORES, Field, Sites
from constrained_gp.models.terms import CurveTerm, Geometry
from constrained_gp.numerics import spline
from constrained_gp.numerics.polynomials import Polynomials

_NUM_WAVES = 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spreads(Field):
    """A member's deviations are its standard normal scores times these."""

    values: Array  # one for each kind
    counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # of its scores

    def of_scores(self) -> Array:
        return jnp.concatenate([jnp.full(*pair) for pair in zip(self.counts, self.values, strict=True)])

    def coef(self) -> Array:
        return jnp.zeros(0)

    def edges(self) -> Array:
        return jnp.zeros((2, 0))


def members(
    sites: Sites,
    plate: Plate,
    term: CurveTerm,
    geometry: Geometry,
    common: dict[str, Array],
    coef: Array,
    height: Callable[[Array], Array],
    has_level: bool,
) -> dict[str, Array]:
    """Return each member's sites, given the common curve's sites and coefficients, and its `height`."""
    knots, has_level = geometry.knots, has_level and geometry.limits.pin is None

    def member(own: dict[str, Array], index: Array) -> dict[str, Array]:
        replay, rise = Replay(sites.prefix, values=dict(common), scale=sites.scale), jnp.exp(own["rise"])
        varied, gains = _varied(coef, len(knots), term.shape.signed, own)
        steps = rise * term.shape.steps(replay, varied, knots)
        steps += own.get("tilt", 0) / sites.scale * spline.knot_areas_at(knots)
        points = term.place(replay, geometry, steps, height(index) + jnp.sum(own.get("level", 0)))
        gains = common.get("gains", 1) * gains * (rise if term.shape.is_proportional else 1)
        return replay.values | {"gains": gains, "intercept": points[0]}

    return jax.vmap(member)(_deviations(sites, plate, term.shape, has_level), jnp.arange(plate.size))


def _deviations(sites: Sites, plate: Plate, shape: Shape, has_level: bool) -> dict[str, Array]:
    """Declare how far the members vary, and return each one's deviations of each kind."""
    counts = {"level": has_level, "rise": 1, "shift": 1, "shape": _NUM_WAVES}
    # Scaling a convex curve cannot move its minimum far.
    counts["tilt"] = bool(shape.curvature and not shape.direction)
    counts = {kind: int(count) for kind, count in counts.items() if count}

    def spread(kind: str) -> Array:
        has_units = kind in ("level", "tilt")
        law = dist.HalfCauchy(sites.scale) if has_units else dist.HalfNormal()
        return sites.sample(f"{kind}_spread", law, 0.3 * sites.scale if has_units else 0.3, not has_units)

    sites.fields.append(field := Spreads(jnp.stack([spread(kind) for kind in counts]), (*counts.values(),)))
    spreads = field.of_scores()
    with plate.enter():
        scores = sites.normals(SCORES, len(spreads))
    return dict(zip(counts, jnp.split(scores * spreads, np.cumsum([*counts.values()])[:-1], 1), strict=True))


def _varied(coef: Array, num_knots: int, signed: bool, own: dict[str, Array]) -> tuple[Array, Array]:
    """Return one member's coefficients, and what they are multiplied by at each end.

    Each keeps its sign and its order, so the member has the common curve's shape.
    """
    extra, coef = coef[:-num_knots], coef[-num_knots:]
    # The knots' stretches slide by `shift` on the logit scale, and each takes what then lies in it.
    u, areas, odds = np.linspace(0, 1, num_knots), spline.knot_areas(num_knots), jnp.exp(-own["shift"])
    ends = np.append(0, np.cumsum(areas))
    running = Polynomials.basis(u).weighted(jnp.pad(coef * areas, (1, 0))[None])
    moved = jnp.diff(running.at(ends * odds / (1 + ends * (odds - 1)), 0)[:, 0]) / areas
    order = np.arange(1, _NUM_WAVES + 1)
    waves = jnp.sum(np.cos(np.pi * np.outer(u, order)) / order * own["shape"], 1)
    gains = jnp.exp(waves)
    moved = moved + jnp.sqrt(jnp.mean(coef**2) + 1e-20) * waves if signed else moved * gains
    return jnp.concatenate([extra, moved]), jnp.ones(2) if signed else jnp.stack([gains[0], gains[-1]])
