"""The program behind `fit` and `fit_formula`: curves, linear terms and random intercepts, added up.

The sum is standardised. The linked mean is ``offset + spread * sum``, where `spread` is 1 if y is
standardised itself, and `LINK_SPREAD` under a link.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from constrained_gp import spline
from constrained_gp.models import composer, noise, rows
from constrained_gp.models.composer import Geometry, Recipe
from constrained_gp.models.families import Family, Gaussian, Law
from constrained_gp.models.limits import Limits
from constrained_gp.models.links import IDENTITY
from constrained_gp.models.rows import CellStatistics, Predictors, Rows
from constrained_gp.models.sites import Sites

LINK_SPREAD = 2.0


class RegressionData(NamedTuple):
    """The program's only argument."""

    rows: CellStatistics | Rows
    curves: tuple[Geometry, ...]
    group_rows: tuple[spline.AnyArray, ...]  # for each factor with random intercepts, the rows of each level
    offset: spline.AnyArray
    noise_floor: spline.AnyArray


@dataclass(frozen=True)
class Regression:
    """A NumPyro program. Equal settings give equal programs, which share compiled code.

    A curve that is `alone` holds the model's level. Otherwise each term averages zero over its rows.
    """

    recipes: tuple[Recipe, ...]
    family: Family
    varying_noise: bool
    alone: bool = True

    # The endings of the names of large sites that results do not need.
    UNKEPT: ClassVar = ("normals", "theta", "lam", "coef", "noise_waves", "_scores", "breaks", "log_scales")

    @property
    def prefixes(self) -> list[str]:
        """What the names of each curve's sites begin with."""
        return [""] if self.alone else [f"curve{index}_" for index in range(len(self.recipes))]

    def prepare(
        self,
        predictors: Predictors,
        y: np.ndarray,
        size: np.ndarray | None,
        knots: list[np.ndarray],
        offset: float = 0.0,
        limits: Limits = Limits(),  # noqa: B008
    ) -> RegressionData:
        """Reduce rows, sorted so that ties are adjacent, to what the likelihood needs."""
        designs = tuple(map(spline.locate, predictors.x, knots))
        curves = tuple(
            Geometry((own - own[0]) / np.ptp(own), limits, _centre(design, applies, len(own)))
            for own, design, applies in zip(knots, designs, predictors.applies, strict=True)
        )
        reduced: CellStatistics | Rows
        if self.alone and isinstance(self.family, Gaussian):
            reduced = rows.cell_statistics(designs[0], y, 1.0 if size is None else size, len(knots[0]))
        else:
            reduced = rows.distinct_rows(predictors._replace(x=designs), y, size, self.family.additive)
        group_rows = tuple(np.bincount(group).astype(float) for group in predictors.groups)
        return RegressionData(reduced, curves, group_rows, np.array(offset, float), np.array(noise.FLOOR))

    def __call__(self, data: RegressionData) -> None:
        linked = self.family.link is not IDENTITY
        level = dist.Normal(0.0, 2.0 if linked else 1.0)
        curves = []
        for sites, recipe, geometry in zip(map(Sites, self.prefixes), self.recipes, data.curves, strict=True):
            curves.append(composer.control_points(sites, recipe, geometry, level if self.alone else 0.0))
            sites.record_edges()
        log_noise, shifts = self._noise(data)
        if isinstance(data.rows, CellStatistics):
            numpyro.factor("y", data.rows.log_likelihood(curves[0], log_noise + sum(shifts)))
            return

        predictors, y, size, num_rows = data.rows
        total = (
            0.0 if self.alone else numpyro.sample("level", level) + _plain_terms(data.rows, data.group_rows)
        )
        for index, (design, applies) in enumerate(zip(predictors.x, predictors.applies, strict=True)):
            share = 1.0 if applies is None else applies
            total = total + share * composer.values_at(curves[index], design)
            if shifts:
                log_noise = log_noise + share * rows.look_up(shifts[index], design.cell)
        if linked:
            total = data.offset + LINK_SPREAD * total
            # Separated data leave a curve's size to its prior. This turns Cauchy tails into those of t(4).
            numpyro.factor("size", -1.5 * sum(jnp.log1p(jnp.var(points) / 4) for points in curves))
        law = Law(total, 1.0 if size is None else size, log_noise, self.family.declare())
        numpyro.factor("y", num_rows @ self.family.log_kernel(y, law))

    def _noise(self, data: RegressionData) -> tuple[Any, list[Array]]:
        """Return the log of the noise's overall size, and what each curve adds to that in each cell."""
        if self.family.noise_name is None:
            return 0.0, []
        level = noise.log_level(data.rows.num_rows.sum())
        applies = data.rows.predictors.applies if isinstance(data.rows, Rows) else (None,)
        shifts = [
            noise.log_shift(
                prefix, level, data.noise_floor, len(curve.knots) - 1, own_level=share is not None
            )
            for prefix, curve, share in zip(self.prefixes, data.curves, applies, strict=True)
            if self.varying_noise
        ]
        return numpyro.deterministic("log_noise", noise.floored(level, data.noise_floor)), shifts


def _plain_terms(data: Rows, group_rows: tuple[Array, ...]) -> Array:
    """Declare the linear terms and the random intercepts, and return their sum on each row."""
    linear, total = data.predictors.linear, jnp.zeros(len(data.y))
    if linear is not None:
        total += linear @ numpyro.sample("linear", dist.Normal(0.0, 2.5).expand(linear.shape[1:]).to_event(1))
    for index, (group, counts) in enumerate(zip(data.predictors.groups, group_rows, strict=True)):
        spread = numpyro.sample(f"group{index}_sd", dist.HalfNormal(1.0))
        # Each effect is measured in about its posterior spread, which avoids a funnel with few rows or many.
        unit = spread * jax.lax.rsqrt(1 + 4 * counts * spread**2)
        effects = unit * numpyro.sample(f"group{index}_scores", dist.Normal(0.0, spread / unit).to_event(1))
        effects = numpyro.deterministic(f"group{index}_effects", effects)
        # The level takes their mean, or it would have to follow every effect.
        mean = numpyro.deterministic(f"group{index}_mean", effects @ counts / counts.sum())
        total += rows.look_up(effects - mean, group)
    return total


def _centre(design: spline.Design, applies: np.ndarray | None, num_knots: int) -> np.ndarray:
    """Return the weights on the control points that give a curve's mean over its rows."""
    totals = sum(
        np.bincount(design.cell + at, values if applies is None else values * applies, num_knots + 1)
        for at, values in enumerate(spline.basis_values(design))
    )
    return np.divide(totals, np.sum(totals))
