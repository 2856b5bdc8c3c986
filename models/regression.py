"""The program behind `fit` and its kin: a sum of terms, a link and a family.

The sum is standardised. The linked mean is ``offset + spread * sum``, where `spread` is 1 if y is
standardised itself, and `LINK_SPREAD` under a link.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree

from constrained_gp.data.predictors import Predictors
from constrained_gp.models import noise, rows
from constrained_gp.models.families import Family, Law, Location
from constrained_gp.models.limits import Limits
from constrained_gp.models.links import IDENTITY, LINK_SPREAD, Scale
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.rows import CellStatistics, PatchStatistics, Rows
from constrained_gp.models.surface_term import SurfaceTerm
from constrained_gp.models.terms import CurveTerm, Geometry, Intercept, Term
from constrained_gp.numerics.arrays import Tensor, Values


class RegressionData(NamedTuple):
    """The program's only argument."""

    rows: (
        CellStatistics | PatchStatistics | Rows | Quadratic
    )  # the last is a surrogate, in the flattened parameters
    constants: tuple  # for each term
    num_rows: Tensor
    offset: float
    noise_floor: float  # or its whole size, if that is known
    censored: Rows | None = None  # these are not among `rows`


@dataclass(frozen=True)
class Regression:
    """A NumPyro program. Equal settings give equal programs, which share compiled code."""

    terms: tuple[Term, ...]  # the curves first
    family: Family
    varying_noise: bool = False
    known_noise: bool = False
    is_dependent: bool = False  # whether the noise is AR(1)

    def __post_init__(self) -> None:
        if isinstance(self.family, Location) != (self.family.link is IDENTITY):
            raise TypeError(f"{self.family} must have the identity link if, and only if, it is a Location.")

    @property
    def curves(self) -> list[CurveTerm]:
        return [term for term in self.terms if isinstance(term, CurveTerm)]

    @property
    def is_one_curve(self) -> bool:
        return [type(term) for term in self.terms] == [CurveTerm]

    @property
    def surfaces(self) -> list[SurfaceTerm]:
        return [term for term in self.terms if isinstance(term, SurfaceTerm)]

    @property
    def is_one_surface(self) -> bool:
        return len(self.surfaces) == 1 and sum(not isinstance(term, Intercept) for term in self.terms) == 3

    @property
    def unkept(self) -> tuple[str, ...]:
        """Large sites that results leave out."""
        return (*(name for term in self.terms for name in term.unkept), *self.family.unkept)

    def prepare(
        self,
        predictors: Predictors,
        y: np.ndarray,
        size: np.ndarray | None,
        knots: Sequence[np.ndarray],
        offset: float = 0.0,
        limits: Sequence[Limits] = (),
        repeats: np.ndarray | None = None,
        floor: float = noise.FLOOR,
        sides: np.ndarray | None = None,
        previous: np.ndarray | None = None,
    ) -> RegressionData:
        """Reduce rows, sorted so that ties are adjacent, to what the likelihood needs.

        `repeats` marks rows that say nothing of the noise's size, which is at least `floor`. `sides`
        marks censored rows, and `previous` holds the row whose noise each one follows, or -1.
        """
        predictors, offset = predictors.located(knots), np.float64(offset)
        pairs = zip(knots, limits or [Limits()] * len(knots), strict=True)
        geometries = [Geometry((own - own[0]) / np.ptp(own), limit, offset) for own, limit in pairs]
        constants = tuple(term.prepare(predictors, geometries) for term in self.terms)
        every = Rows(predictors._replace(x=()), y, size, np.ones(len(y)), repeats)
        exact, censored = every, None
        if previous is not None:
            exact = every._replace(
                previous=rows.take(every, previous)._replace(num_rows=1.0 * (previous >= 0))
            )
        if sides is not None:
            exact = rows.take(every, np.flatnonzero(sides == 0))
            censored = rows.take(every._replace(num_repeats=None, sides=sides), np.flatnonzero(sides))
        marked = np.zeros(len(exact.y), bool) if exact.num_repeats is None else exact.num_repeats
        reduced: CellStatistics | PatchStatistics | Rows
        if self.is_one_curve and self.family.is_gaussian and previous is None:
            design, weights = exact.predictors.designs[0], 1.0 if exact.size is None else exact.size
            reduced = rows.cell_statistics(design, exact.y, weights, len(knots[0]), marked)
        elif self.is_one_surface and self.family.is_gaussian and previous is None:
            weights, cells = 1.0 if exact.size is None else exact.size, (len(knots[0]) - 1, len(knots[1]) - 1)
            reduced = rows.patch_statistics(exact.predictors.designs, exact.y, weights, cells, marked)
        else:
            reduced = rows.distinct_rows(exact, self.family.additive)
        count, censored = (
            np.array(len(marked) - marked.sum(), float),
            censored and rows.distinct_rows(censored),
        )
        return RegressionData(reduced, constants, count, offset, np.float64(floor), censored)

    def __call__(self, data: RegressionData) -> None:
        parameters = self.declare(data)
        flat = numpyro.deterministic("parameters", ravel_pytree(parameters)[0])
        for name, value in self._noise(parameters, data).items():
            numpyro.deterministic(name, value)
        fit = (
            data.rows.at(flat) if isinstance(data.rows, Quadratic) else self.log_likelihood(parameters, data)
        )
        if data.censored is not None:
            fit += self.log_likelihood(parameters, data._replace(rows=data.censored))
        numpyro.factor("y", fit)

    def declare(self, data: RegressionData) -> Values:
        """Declare the priors. Returns what the likelihood takes, in a form that makes it nearly quadratic."""
        parameters: dict[str, Tensor] = {}
        for term, constants in zip(self.terms, data.constants, strict=True):
            parameters |= term.declare(constants)
        if self.family.link is not IDENTITY:
            # Separated data leave a curve's size to its prior. This turns Cauchy tails into those of t(4).
            sizes = (jnp.var(parameters[curve.watched]) for curve in self.curves)
            numpyro.factor("size", -1.5 * sum(jnp.log1p(size / 4) for size in sizes))
        if self.family.noise_name and not self.known_noise:
            parameters["log_noise_size"] = noise.log_size(data.num_rows)
        if self.is_dependent:
            parameters["correlation"] = noise.correlation()
        for curve in self.curves if self.varying_noise else ():
            parameters[curve.prefix + "wave_weights"] = noise.wave_weights(curve.prefix, curve.is_partial)
        return parameters | self.family.declare()

    def total(self, values: Values, predictors: Predictors) -> Tensor:
        """The sum of the terms on each row."""
        first, *rest = (term.evaluate(values, predictors) for term in self.terms)
        return sum(rest, first)

    def law(self, values: Values, predictors: Predictors, total: Tensor, size: Tensor, scale: Scale) -> Law:
        """The law of each row's response, in the units that `scale` restores."""
        unit = math.log(scale.spread) if self.family.link is IDENTITY else 0.0
        log_noise = values.get("log_noise", np.zeros(()))[..., None] + unit
        for curve in self.curves if self.varying_noise else ():
            log_noise = log_noise + curve.noise_shift(values, predictors)
        return Law(scale.centre + scale.spread * total, size, log_noise, values)

    def log_likelihood(self, parameters: Values, data: RegressionData) -> Tensor:
        """That of `data.rows`, up to a constant."""
        values = {**parameters, **self._noise(parameters, data), **self.family.derive(parameters)}
        log_noise = values.get("log_noise", jnp.zeros(()))
        if isinstance(data.rows, CellStatistics):
            shift = values.get("noise_shift", jnp.zeros(()))
            excused = noise.excused(data.rows.num_repeats, log_noise, shift)
            return data.rows.log_likelihood(values["control_points"], log_noise + shift) + excused
        if isinstance(data.rows, PatchStatistics):
            down, across = (values.get(curve.prefix + "noise_shift", jnp.zeros(1)) for curve in self.curves)
            table, shift = self.surfaces[0].table(values) + values.get("level", 0), down[:, None] + across
            excused = noise.excused(data.rows.num_repeats, log_noise, shift)
            return data.rows.log_likelihood(table, log_noise + shift) + excused
        assert isinstance(data.rows, Rows)
        scale = Scale(0.0, 1.0) if self.family.link is IDENTITY else Scale(data.offset, LINK_SPREAD)

        def law_of(own: Rows) -> Law:
            size = np.ones(()) if own.size is None else own.size
            return self.law(values, own.predictors, self.total(values, own.predictors), size, scale)

        (_, y, _, num_rows, repeats, sides, previous), law = data.rows, law_of(data.rows)
        if sides is not None:
            return num_rows @ self.family.log_tail(y, law, sides)
        if previous is not None:
            rho = values["correlation"] * previous.num_rows
            law = noise.conditional(law, rho * self.family.standard(previous.y, law_of(previous)), 1 - rho**2)
        fit = num_rows @ self.family.log_kernel(y, law)
        return fit if repeats is None else fit + noise.excused(repeats, log_noise, law.log_noise - log_noise)

    def _noise(self, parameters: Values, data: RegressionData) -> dict[str, Tensor]:
        """The log of the noise's overall size, and what each curve adds to that in each of its cells."""
        if not self.family.noise_name:
            return {}
        if self.known_noise:
            return {"log_noise": jnp.log(data.noise_floor)}
        log_size, floor = parameters["log_noise_size"], data.noise_floor
        sites: dict[str, Tensor] = {"log_noise": noise.floored(log_size, floor)}
        for curve in self.curves if self.varying_noise else ():
            weights, cells = parameters[curve.prefix + "wave_weights"], len(parameters[curve.watched]) - 2
            sites[curve.prefix + "noise_shift"] = noise.log_shift(log_size, weights, floor, cells)
        return sites
