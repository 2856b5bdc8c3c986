"""A regression that is ready to sample, and the way from its draws to a posterior."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from constrained_gp import checks
from constrained_gp.fitting.response import scale_of
from constrained_gp.models import limits
from constrained_gp.models.composer import Recipe
from constrained_gp.models.families import Family, Location
from constrained_gp.models.regression import Regression, RegressionData
from constrained_gp.models.shapes import read_shape
from constrained_gp.models.sites import Hyperparameter, check_setting
from constrained_gp.results.posterior import Placement, Posterior
from constrained_gp.results.result import Observed

# Convergence is judged on at most this many points of each curve. Fewer could miss a corner.
_WATCHED = 130


class Problem:
    """`bounds` and `through` are on the response's scale."""

    def __init__(
        self,
        model: Regression,
        observed: Observed,
        knots: list[np.ndarray],
        bounds: tuple[float, float] = (-np.inf, np.inf),
        through: tuple[float, float] | None = None,
    ) -> None:
        family, self.model, self.observed = model.family, model, observed
        # Sorted rows give the same sums, and so the same draws, in whatever order they came.
        keys = jax.tree.leaves((observed.predictors, observed.y.values, observed.size))
        order = np.lexsort([column for key in keys[::-1] for column in key.reshape(len(key), -1).T])
        y, size = observed.y.values[order], None if observed.size is None else observed.size[order]
        scale = scale_of(family, y, size)
        unit_size = float(np.median(size)) if size is not None and family.size_name == "weights" else 1.0
        placements = tuple(
            Placement(prefix, recipe.shape.name, recipe.prior, own)
            for prefix, recipe, own in zip(model.prefixes, model.recipes, knots, strict=True)
        )
        self._empty = Posterior(family, scale, {}, placements, bounds, unit_size)
        standard = isinstance(family, Location)
        self.data = model.prepare(
            observed.predictors.take(order),
            scale.standardise(y) if standard else y,
            None if size is None else size / unit_size,
            knots,
            0.0 if standard else scale.centre,
            self._limits(knots[0], bounds, through),
        )

    @property
    def width(self) -> int:
        """About how many numbers a draw holds."""
        return sum(2 * len(curve.knots) + 24 for curve in self.data.curves) + sum(
            map(len, self.data.group_rows)
        )

    def eased(self, count: int) -> list[RegressionData]:
        """Return data whose noise cannot be small at first, since precise data can trap a new chain."""
        floors = np.geomspace(0.2, self.data.noise_floor, count + 1)[:-1]
        return [self.data._replace(noise_floor=np.array(floor)) for floor in floors]

    def watched(self, sites: dict[str, np.ndarray]) -> np.ndarray:
        """Return the quantities on which convergence is judged, as (chain, draw, quantity)."""
        parts = []
        for prefix in self.model.prefixes:
            points = sites[prefix + "control_points"]
            parts.append(
                points[..., np.unique(np.linspace(0, points.shape[-1] - 1, _WATCHED).round().astype(int))]
            )
        if not self.model.alone:
            names = [name for name in sites if name in ("level", "linear") or name.endswith("_sd")]
            parts += [np.atleast_3d(sites[name]) for name in names]
        return np.concatenate(parts, -1)

    def posterior(self, sites: dict[str, np.ndarray]) -> Posterior:
        return dataclasses.replace(self._empty, sites=sites)

    def _limits(self, knots: np.ndarray, bounds: tuple[float, float], through: Any) -> limits.Limits:
        family, standardise = self.model.family, self._empty.standardise
        low, high = family.link.range
        if bounds[0] >= high or bounds[1] <= low:
            raise ValueError(
                f"bounds={bounds} contradicts family={family.name!r}, "
                f"whose mean lies between {low} and {high}."
            )
        if through is not None:
            if not low < through[1] < high:
                raise ValueError(
                    f"through has y = {through[1]}, but the mean of family={family.name!r} lies strictly "
                    f"between {low} and {high}."
                )
            through = (through[0], standardise(through[1]))
        return limits.place_limits(
            self.model.recipes[0].shape, knots, standardise(bounds[0]), standardise(bounds[1]), through
        )


def read_recipe(
    shape: Any, prior: str, nu: Hyperparameter | None, length_scale: Hyperparameter | None
) -> Recipe:
    return Recipe(read_shape(shape), prior, _hashable("nu", nu), _hashable("length_scale", length_scale))


def read_noise(noise: str | None, family: Family, prior: str) -> bool:
    """Return whether the size of the noise varies."""
    if noise is None:
        return prior == "threshold" and isinstance(family, Location)
    checks.check_choice("noise", noise, ("varying", "constant"))
    if noise == "varying" and family.noise_name is None:
        raise ValueError(
            f"family={family.name!r} does not combine with noise='varying': its mean fixes its noise."
        )
    return noise == "varying"


def _hashable(name: str, setting: Hyperparameter | None) -> Hyperparameter | None:
    if setting is None or isinstance(setting, Distribution):
        return setting
    check_setting(name, setting)
    return float(setting)
