"""Posterior draws of a regression, evaluated in the user's units."""

import dataclasses
import functools
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.special import ndtri

from constrained_gp.data.predictors import COMMON, Predictors
from constrained_gp.models import noise
from constrained_gp.models.choice import Choice
from constrained_gp.models.families import FAMILIES, Family, Law, draw_uniforms
from constrained_gp.models.limits import OPEN
from constrained_gp.models.links import IDENTITY, Scale
from constrained_gp.models.pooled_term import GAINS, MEMBERS, PooledTerm
from constrained_gp.models.priors import PRIORS
from constrained_gp.models.priors.surface import SurfacePrior
from constrained_gp.models.regression import Regression
from constrained_gp.models.shapes import SHAPES
from constrained_gp.models.surface_term import MainEffect, SurfaceTerm
from constrained_gp.models.terms import CurveTerm, other_terms
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Draws
from constrained_gp.results.observed import Observed
from constrained_gp.results.paths import Paths, SlicePaths
from constrained_gp.results.storage import MissingChoiceError

Chosen = TypeVar("Chosen", bound=Choice)
# A censored reading that so many draws do not reach stays at its limit.
_TRIES = 20
_PRIORS = PRIORS | {SurfacePrior().name: SurfacePrior()}


@dataclass(frozen=True, eq=False)
class Posterior:
    """`sites` holds the draws of `model`, as (chain, draw, ...)."""

    model: Regression
    scale: Scale
    sites: Draws
    knots: tuple[np.ndarray, ...] = ()  # for each curve
    bounds: tuple[float, float] = OPEN  # of the response's mean
    unit_size: float = 1.0  # the user's weight that the program calls 1
    token: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)  # pickled copies share it

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.sites.values())).shape[:2]

    @functools.cached_property
    def curves(self) -> list[Paths]:
        def paths(term: CurveTerm, knots: np.ndarray) -> Paths:
            own = {
                name[len(term.prefix) :]: self.sites[name]
                for name in self.sites
                if name.startswith(term.prefix)
            }
            given = term.shape, term.prior, knots, (low, high), own
            return (
                SlicePaths(*given, own["control_points"]) if isinstance(term, MainEffect) else Paths(*given)
            )

        low, high = map(self.standardise, self.bounds)
        return [paths(*pair) for pair in zip(self.model.curves, self.knots, strict=True)]

    @functools.cached_property
    def source(self) -> tuple[int, uuid.UUID]:
        """A seed that follows from the draws, and what tells this fit from another of equal data."""
        return zlib.crc32(self.curves[0].sites["control_points"].tobytes()), self.token

    def member(self, index: int, number: int) -> Paths:
        """One level's curve in a pooled term, or the `NEW` or the `COMMON` one."""
        if number == COMMON:
            return self.curves[index]
        sites = (common := self.curves[index]).sites
        own = {"control_points": sites[MEMBERS][:, :, number], "gains": sites[GAINS][:, :, number]}
        return dataclasses.replace(common, sites=sites | own)

    def section(self, index: int, row: Predictors) -> Paths:
        """One curve where the other predictors are as in a row: its group's, or a slice of its surface."""
        members = row.members[index] if row.members else None
        paths = self.member(index, COMMON if members is None else int(members[0]))
        for term in self.model.surfaces:
            if index in (places := [term.first.index, term.second.index]):
                other = places[index == places[0]]
                if len(row.rows_of(other)):
                    table = self.sites[term.watched] if other > index else self.sites[term.watched].mT
                    added = spline.evaluate(table, row.located(self.knots).designs[other])[..., 0]
                    return dataclasses.replace(
                        paths, sites=paths.sites | {"control_points": paths.sites["control_points"] + added}
                    )
        return paths

    def thinned(self, count: int) -> "Posterior":
        """Evenly spaced draws: at least `count` in all, if there are so many."""
        stride = max(self.shape[0] * self.shape[1] // count, 1)
        return dataclasses.replace(self, sites={name: own[:, ::stride] for name, own in self.sites.items()})

    def averaged(self) -> "Posterior":
        """One draw of the sites' means. The terms are linear in those, so it gives each term's mean."""
        means = {name: draws.mean((0, 1), keepdims=True) for name, draws in self.sites.items()}
        return dataclasses.replace(self, sites=means)

    def standardise(self, mean: np.ndarray | float) -> Any:
        """Take a mean of the response to the scale of the sites."""
        return self.scale.standardise(self.family.link(mean))

    def restore(self, total: np.ndarray) -> np.ndarray:
        """Undo `standardise`."""
        mean = self.family.link.inverse(self.scale.restore(total))
        if self.model.surfaces:
            # Past its domain, only this keeps a surface within them.
            return np.clip(mean, *self.bounds)
        # Rounding must not take a draw that is within the bounds outside them.
        for bound, sign in zip(self.bounds, (-1, 1), strict=True):
            if np.isfinite(bound):
                is_rounded = (sign * (mean - bound) > 0) & (sign * (total - self.standardise(bound)) < 1e-9)
                mean = np.where(is_rounded, bound, mean)
        return mean

    def total(self, predictors: Predictors) -> np.ndarray:
        """The sum of the terms, (chain, draw, row). A group number of -1 stands for an average group."""
        total = np.asarray(self.model.total(self.sites, predictors.located(self.knots)))
        for index, (paths, x) in enumerate(zip(self.curves, predictors.x, strict=True)):
            rows, nearest = predictors.rows_of(index), np.clip(x, paths.knots[0], paths.knots[-1])
            rows, members = rows[x[rows] != nearest[rows]], predictors.members and predictors.members[index]
            numbers = members[rows] if isinstance(members, np.ndarray) else np.full(len(rows), COMMON)
            for number in np.unique(numbers):
                own, at = self.member(index, number), rows[numbers == number]
                total[..., at] += own.at(x[at]) - own.at(nearest[at])
        return total

    def law(self, predictors: Predictors, size: np.ndarray) -> Law:
        """The law of each row's response. Past a domain, the noise stays as at the nearer end."""
        located, total = predictors.located(self.knots), self.total(predictors)
        return self.model.law(self.sites, located, total, size / self.unit_size, self.scale)

    def log_noise(self, row: Predictors | None) -> np.ndarray:
        """The log of the noise's size on one row, or before any curve adds to it: (chain, draw, 1)."""
        model = self.model if row else dataclasses.replace(self.model, varying_noise=False)
        located = row.located(self.knots) if row else Predictors((), ())
        return np.asarray(model.law(self.sites, located, np.zeros(()), np.ones(()), self.scale).log_noise)

    def observe(self, predictors: Predictors, size: np.ndarray, seed: int, common: bool) -> np.ndarray:
        """Draw new responses. Rows of no known group get a new one."""
        law, rng = self.law(predictors.renewed(), size), np.random.default_rng(seed)
        for index, group in enumerate(predictors.groups):
            spread = (group < 0) * self.scale.spread * self.sites[f"group{index}_sd"][..., None]
            law = law._replace(eta=law.eta + spread * ndtri(draw_uniforms(rng, law.eta.shape, common)))
        return np.asarray(self.family.draw(rng, law, common))

    def log_likelihood(
        self, observed: Observed, rows: np.ndarray, following: np.ndarray | None = None
    ) -> np.ndarray:
        """That of each of some rows, given all others. `following` is the inverse of `observed.previous`."""
        family, y = self.family, observed.y.values

        def law_at(at: np.ndarray) -> Law:
            return self.law(observed.predictors.take(at), observed.sizes()[at])

        law = law_at(rows)
        if observed.previous is not None and following is not None:
            rho, neighbours = self.sites["correlation"][..., None], (observed.previous[rows], following[rows])
            pull = sum((at >= 0) * family.standard(y[at], law_at(at)) for at in neighbours)
            precision = 1 + rho**2 * (sum(at >= 0 for at in neighbours) - 1)
            law = noise.conditional(law, rho * pull / precision, (1 - rho**2) / precision)
        exact = np.add(family.log_kernel(y[rows], law), family.log_constant(y[rows], law.size))
        if observed.sides is None:
            return exact
        return np.where(observed.sides[rows], family.log_tail(y[rows], law, observed.sides[rows]), exact)

    def imputed(self, y: np.ndarray, sides: np.ndarray | None, law: Law) -> np.ndarray:
        """Replace censored readings by draws of the law past their limits, for checks that need residuals."""
        if sides is None:
            return y
        rng, result, is_open = np.random.default_rng(0), y, sides != 0
        for _ in range(_TRIES):
            draws = self.family.draw(rng, law, False)
            fits = is_open & (sides * (draws - y) > 0)
            result, is_open = np.where(fits, draws, result), is_open & ~fits
        return result

    def completed(self, observed: Observed) -> Observed:
        """The rows, with censored readings `imputed` at the posterior's mean."""
        if observed.sides is None:
            return observed
        law = self.averaged().law(observed.predictors, observed.sizes())
        y = self.imputed(observed.y.values, observed.sides, law)[0, 0]
        return observed._replace(y=observed.y._replace(values=y), sides=None)

    def correlation(self) -> float:
        """The typical correlation of neighbouring rows' noise."""
        return float(np.median(self.sites.get("correlation", 0.0)))

    def noise_parameters(self, predictors: Predictors | None = None, extremes: bool = False) -> Draws:
        """The noise's size, as a geometric mean over some rows or else the cells, and its law's parameters.

        With `extremes`, also its least and greatest size on the rows of a single curve, if it varies.
        """
        own = {
            name: self.sites[name] for name in (*self.family.reported, "correlation") if name in self.sites
        }
        if (name := self.family.noise_name) is None or self.model.known_noise:
            return own
        size = np.exp(self.sites.get("log_noise", 0.0)) * np.sqrt(self.family.noise_variance(self.sites))
        size, ends = size * (self.scale.spread if self.family.link is IDENTITY else 1.0), {}
        for index, paths in enumerate(self.curves if self.model.varying_noise else ()):
            shifts = paths.sites["noise_shift"]
            shares = np.full(shifts.shape[-1], 1 / shifts.shape[-1])
            if predictors is not None:
                cells = spline.locate(predictors.x[index][predictors.rows_of(index)], paths.knots).cell
                shares = np.bincount(cells, minlength=len(shares)) / predictors.num_rows()
            if extremes:
                used = size[..., None] * np.exp(shifts[..., shares > 0])
                ends = {f"{name}_least": used.min(-1), f"{name}_greatest": used.max(-1)}
            size = size * np.exp(shifts @ shares)
        return {name: size} | ends | own

    def hyperparameters(self, index: int) -> Draws:
        """Those of one curve's prior that are learnt. They have no units, and stay as sampled."""
        paths = self.curves[index]
        names = sorted({*paths.prior.reported, "steepness"} & paths.sites.keys())
        return {name: paths.sites[name] for name in names}

    def to_record(self) -> dict:
        curves = [
            [term.prefix, term.shape.to_record(SHAPES), term.prior.to_record(_PRIORS), knots]
            for term, knots in zip(self.model.curves, self.knots, strict=True)
        ]
        return {
            "family": self.family.to_record(FAMILIES),
            "scale": self.scale,
            "sites": self.sites,
            "curves": curves,
            "bounds": [str(float(bound)) for bound in self.bounds],
            "unit_size": self.unit_size,
            "known_noise": self.model.known_noise,
        }

    @staticmethod
    def from_record(record: dict, custom: Iterable[Choice]) -> "Posterior":
        given: dict = {each.to_record({}): each for each in custom}

        def find(name: str, built_in: Mapping[str, Chosen]) -> Chosen:
            if name not in built_in and name not in given:
                raise MissingChoiceError(f"The fit was made with {name}. Load it with custom=[{name}].")
            return {**built_in, **given}[name]

        curves, effects = list[CurveTerm](), list[MainEffect]()
        for index, (prefix, shape, prior, _) in enumerate(record["curves"]):
            kind = PooledTerm if prefix + MEMBERS in record["sites"] else CurveTerm
            kind = MainEffect if prior == SurfacePrior().name else kind
            curves.append(term := kind(find(shape, SHAPES), find(prior, _PRIORS), prefix=prefix, index=index))
            effects += [term] if isinstance(term, MainEffect) else []
        is_sum = curves[0].prefix and "level" in record["sites"]
        others = other_terms(Observed.from_record(record).predictors) if is_sum else []
        varying_noise = curves[0].prefix + "noise_shift" in record["sites"]
        family, is_dependent = find(record["family"], FAMILIES), "correlation" in record["sites"]
        model = Regression(
            (*curves, *map(SurfaceTerm, effects[::2], effects[1::2]), *others),
            family,
            varying_noise,
            record.get("known_noise", False),
            is_dependent,
        )
        knots, (low, high) = tuple(curve[-1] for curve in record["curves"]), map(float, record["bounds"])
        scale = Scale(*record["scale"])
        return Posterior(model, scale, record["sites"], knots, (low, high), record["unit_size"])
