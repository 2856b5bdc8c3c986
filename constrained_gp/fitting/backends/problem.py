"""A regression that is ready to sample, and the way from its draws to a posterior."""

import dataclasses
import math

import jax
import numpy as np

from constrained_gp.fitting import dependence, ties
from constrained_gp.fitting.backends.base import Problem, Verdict
from constrained_gp.fitting.fit_warnings.regression import goes_against_shape
from constrained_gp.inference.diagnostics import MIN_ESS
from constrained_gp.inference.runtime.samplers import NUTS_DEPTHS, Method
from constrained_gp.models import limits, noise
from constrained_gp.models.links import IDENTITY
from constrained_gp.models.pooled_term import MEMBERS, PooledTerm
from constrained_gp.models.regression import Regression, RegressionData
from constrained_gp.models.sites import DIRECTION
from constrained_gp.models.surface_term import SurfaceTerm
from constrained_gp.numerics.arrays import Draws
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior

# Convergence is judged on at most this many points of each curve. Fewer could miss a corner.
_WATCHED = 130
_NO_POINTS = np.zeros((0, 2))


class RegressionProblem(Problem):
    """`bounds` and the points `through` are on the response's scale. `chosen_noise` is the user's."""

    data: RegressionData

    def __init__(
        self,
        model: Regression,
        observed: Observed,
        knots: list[np.ndarray],
        bounds: tuple[float, float] = limits.OPEN,
        through: np.ndarray = _NO_POINTS,
        chosen_noise: str | None = None,
    ) -> None:
        if chosen_noise == "autocorrelated":
            observed = observed._replace(previous=dependence.chosen(model, observed))
        model = dataclasses.replace(model, is_dependent=observed.previous is not None)
        self.model, self.observed, self.knots, family = model, observed, knots, model.family
        self._through, readings = through, observed.readings()
        # Sorted rows give the same sums, and so the same draws, in whatever order they came.
        keys = jax.tree.leaves(
            given := (readings.predictors, readings.y.values, readings.size, readings.sides)
        )
        order = np.lexsort([column for key in keys[::-1] for column in key.reshape(len(key), -1).T])
        predictors, y, size, sides = jax.tree.map(lambda values: values[order], given)
        scale, is_linked = family.scale_of(y, size), family.link is not IDENTITY
        unit_size = 1.0 if size is None or family.is_count else float(np.median(size))
        repeats, floor = None, noise.FLOOR
        if model.known_noise:
            # Means may agree by chance, or by rounding.
            scale = scale._replace(spread=max(scale.spread, unit_size**-0.5))
            floor = unit_size**-0.5 / scale.spread
        elif not family.is_count:
            repeats, exact = np.zeros(len(y), bool), np.arange(len(y)) if sides is None else sides == 0
            repeats[exact] = ties.repeats(predictors.take(exact), y[exact])
            floor = max(floor, 0.0 if is_linked else ties.resolution(y[exact]) / scale.spread / math.sqrt(12))
        self._empty = Posterior(model, scale, {}, tuple(knots), bounds, unit_size)
        # The published priors keep their own noise, and copied readings would pass for dependent ones.
        is_open = chosen_noise is None and model.varying_noise and not model.is_dependent
        is_open = is_open and (repeats is None or repeats.mean() < dependence.MOST_TIES)
        self._may_depend = is_open and dependence.is_possible(model, observed)
        # The first curve's x, the response and the size, as the program has them.
        self.rows = (
            predictors.x[0],
            y if is_linked else scale.standardise(y),
            None if size is None else size / unit_size,
        )
        self.repeats = np.zeros(len(y), bool) if repeats is None else repeats
        self.data = model.prepare(
            predictors,
            *self.rows[1:],
            knots,
            scale.centre if is_linked else 0.0,
            self._limits(bounds, through),
            repeats,
            floor,
            sides,
            None if observed.previous is None else np.append(np.argsort(order), -1)[observed.previous[order]],
        )
        self.width = sum(2 * len(own) + 24 for own in knots) + sum(own.max() + 1 for own in predictors.groups)
        for term in model.curves:
            self.width += (
                (term.num_levels + 1) * (len(knots[term.index]) + 3) if isinstance(term, PooledTerm) else 0
            )
        self.width += sum(
            (len(knots[own.first.index]) + 1) * (len(knots[own.second.index]) + 1) for own in model.surfaces
        )

    def successor(self, sites: Draws) -> "RegressionProblem | None":
        """The same problem with dependent noise, if these draws show that."""
        if (
            not self._may_depend
            or (previous := dependence.noticed(self.posterior(sites), self.observed)) is None
        ):
            return None
        observed = self.observed._replace(previous=previous)
        return RegressionProblem(self.model, observed, self.knots, self._empty.bounds, self._through)

    def method(self, sampler: str, num_warmup: int) -> Method:
        unkept = (*self.model.unkept, "parameters")
        return Method(self.model, sampler, num_warmup if sampler in NUTS_DEPTHS else 0, unkept)

    def eased(self, count: int) -> list[RegressionData]:
        """The noise cannot be small at first, since precise data can trap a new chain."""
        floors = np.geomspace(max(0.2, self.data.noise_floor), self.data.noise_floor, count + 1)[:-1]
        return [self.data._replace(noise_floor=floor) for floor in floors]

    def judge(self, sites: Draws) -> Verdict:
        draws = [np.atleast_3d(sites[term.watched]) for term in self.model.terms]
        for at, term in enumerate(self.model.terms):
            if isinstance(term, SurfaceTerm):
                table = np.asarray(term.table(sites))
                rows, columns = (np.linspace(0, size - 1, 7).round().astype(int) for size in table.shape[2:])
                draws[at] = table[:, :, rows[:, None], columns].reshape(*table.shape[:2], -1)
        for at, knots in enumerate(self.knots):
            draws[at] = draws[at][..., np.unique(np.linspace(0, len(knots), _WATCHED).round()).astype(int)]
        for name in (name for name in sites if name.endswith(MEMBERS)):
            # A few points of some members, and of a new one.
            some = np.unique(np.linspace(0, sites[name].shape[2] - 1, _WATCHED // 5).round()).astype(int)
            points = np.linspace(0, sites[name].shape[3] - 1, 5).round().astype(int)
            draws.append(sites[name][:, :, some[:, None], points].reshape(*draws[0].shape[:2], -1))
        verdict = Verdict.of(np.concatenate(draws, -1))
        # Dependent noise taken for independent gives many modes, on which more draws would be wasted.
        if (verdict.fault or verdict.narrow) and self.successor(sites):
            return verdict._replace(cure="Pass noise='autocorrelated'.")
        if verdict.ess < MIN_ESS / 4 and goes_against_shape(self.posterior(sites), self.observed):
            verdict = verdict._replace(cure="More would be wasted, since the data go against the shape.")
        falls = [np.mean(own < 0, 1) for name, own in sites.items() if name.endswith(DIRECTION)]
        if not any(set(shares) == {0, 1} for shares in falls):
            return verdict
        cure = "Try shape='peak', 'valley' or 'unconstrained', or name the direction."
        return verdict._replace(fault="some chains rise and others fall, since the data do both", cure=cure)

    def posterior(self, sites: Draws) -> Posterior:
        return dataclasses.replace(self._empty, sites=sites)

    def _limits(self, bounds: tuple[float, float], through: np.ndarray) -> list[limits.Limits]:
        (low, high), standardise = self.model.family.link.range, self._empty.standardise
        family = f"family={self.model.family.name!r}, whose mean lies strictly between {low} and {high}"
        if bounds[0] >= high or bounds[1] <= low:
            raise ValueError(f"bounds={bounds} contradicts {family}.")
        for height in through[:, 1]:
            if not low < height < high:
                raise ValueError(f"through has y = {height}, which contradicts {family}.")
        (low, high), points = map(standardise, bounds), np.c_[through[:, 0], standardise(through[:, 1])]
        pairs = zip(self.model.curves, self.knots, strict=True)
        return [
            limits.place_points(curve.shape.direction, knots, low, high, points) for curve, knots in pairs
        ]
