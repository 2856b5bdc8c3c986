"""The terms of a predictor. Each declares its sites, and evaluates in a program and on its draws alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax

from constrained_gp.data.predictors import Predictors
from constrained_gp.models import risks
from constrained_gp.models.limits import Limits
from constrained_gp.models.priors import Prior
from constrained_gp.models.shapes import Shape
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, Values, look_up

Constants = TypeVar("Constants")


class Geometry(NamedTuple):
    """The arrays that place one curve. They may be traced."""

    knots: Tensor  # on [0, 1]
    limits: Limits = Limits()
    offset: float = 0.0  # under a link, the linked mean at a control point of zero
    # Weights on the control points that sum to 1. Data fix that average almost independently of the slopes.
    centre: Tensor | None = None


class Term(ABC, Generic[Constants]):
    """One part of a standardised sum. Equal terms give equal programs, so arrays go in its constants."""

    @abstractmethod
    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> Constants:
        """Return what its prior takes from the rows."""

    @abstractmethod
    def declare(self, constants: Constants) -> dict[str, Tensor]:
        """Declare its sites, and return by name those that `evaluate` takes. It is linear in those."""

    @abstractmethod
    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        """Return its part of each row, along the last axis."""

    @property
    @abstractmethod
    def watched(self) -> str:
        """The site on which its convergence is judged."""

    @property
    def unkept(self) -> tuple[str, ...]:
        """Large sites that results leave out."""
        return ()


@dataclass(frozen=True)
class CurveTerm(Term[Geometry]):
    """A spline whose steps a shape makes from a prior's coefficients."""

    shape: Shape
    prior: Prior
    link: str | None = None  # "learnt" or "hazard", if the prior's scale is not the family's link
    prefix: str = ""  # of its sites' names
    index: int = 0  # among the curves of the predictors
    is_partial: bool = False  # whether it applies to only some rows
    mean_spread: float = 0.0  # the prior's, for its mean over the rows; 0 if an intercept holds that

    def __post_init__(self) -> None:
        if self.shape.signed and not self.prior.can_be_signed:
            raise ValueError(
                f"shape={self.shape.name!r} does not combine with prior={self.prior.name!r}, which is a law "
                "for positive coefficients. Use prior='threshold'."
            )

    @property
    def watched(self) -> str:
        return self.prefix + "control_points"

    @property
    def unkept(self) -> tuple[str, ...]:
        return tuple(self.prefix + role for role in ("coef", "noise_waves", *self.prior.unkept))

    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> Geometry:
        design, applies = predictors.designs[self.index], predictors.applies[self.index]
        geometry = geometries[self.index]
        weights = np.array(spline.basis_values(design)) * (1 if applies is None else applies)
        totals = sum(np.bincount(design.cell + at, weights[at], len(geometry.knots) + 1) for at in range(3))
        return geometry._replace(centre=np.divide(totals, np.sum(totals)))

    def declare(self, constants: Geometry) -> dict[str, Tensor]:
        sites, mean = Sites(self.prefix), dist.Normal(0.0, self.mean_spread) if self.mean_spread else 0.0
        points = self.control_points(sites, constants, mean)
        self.record_ends(sites)
        return {self.watched: points}

    def record_ends(self, sites: Sites) -> None:
        """Record what it takes to extrapolate."""
        sites.record("edges", sites.fields[-1].edges())
        sites.record("steepest", jnp.abs(sites.fields[-1].coef()).max())

    def control_points(self, sites: Sites, geometry: Geometry, height: Hyperparameter) -> Array:
        """Declare the curve's sites. Before any bounds, `height` is its centred mean, or else its start."""
        coef = self.coef(sites, len(geometry.knots))
        return self.place(sites, geometry, self.shape.steps(sites, coef, geometry.knots), height)

    def coef(self, sites: Sites, num_knots: int) -> Array:
        """Declare the prior's sites, and return coefficients of about 1, whatever the curve's scale."""
        request = self.shape.request(sites, num_knots)._replace(scale=self.coef_scale(sites))
        request = risks.steep_start(sites, request) if self.link == "learnt" else request
        return self.prior.coef(sites, request) / self.coef_scale(sites)

    def coef_scale(self, sites: Sites) -> Array | float:
        """The typical size of the site `coef`. If it is the curve's scale, that affects only priors."""
        return sites.scale if self.prior.takes_scale and self.shape.is_proportional else 1.0

    def place(self, sites: Sites, geometry: Geometry, steps: Array, height: Hyperparameter) -> Array:
        """Return the control points that have these steps, in units of the scale, but for any limits."""
        _, limits, offset, centre = geometry
        steps = sites.scale * steps
        if limits.spans is not None:
            numpyro.factor(self.prefix + "spans", limits.spans.log_factor(steps))
            steps = limits.spans.met(steps, self.shape.direction)
        points = lax.cumsum(jnp.pad(steps, (1, 0)))
        is_intercept = all(part is None for part in (centre, limits.low, limits.high, limits.pin))
        if limits.pin is not None:
            points = limits.through_pin(points)
        else:
            start = sites.hyperparameter("intercept" if is_intercept else "level", height, positive=False)
            points = points + (start if centre is None else start - centre @ points)
            if limits.low is not None or limits.high is not None:
                points = sites.scale * self.shape.bounded(
                    points / sites.scale, limits.in_units_of(sites.scale)
                )
        if self.link == "hazard":
            points = risks.hazard_link(sites, points, offset)
            points = points if limits.pin is None else limits.through_pin(points)
        if not is_intercept:
            sites.record("intercept", points[0])
        return sites.record("control_points", points)

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        return self._on_its_rows(spline.values_at, values[self.watched], predictors)

    def noise_shift(self, values: Values, predictors: Predictors) -> Tensor:
        """Return what the curve adds to the log of each row's noise."""
        shifts = values[self.prefix + "noise_shift"]
        return self._on_its_rows(lambda shifts, design: look_up(shifts, design.cell), shifts, predictors)

    def _on_its_rows(self, function: Callable[..., Tensor], sites: Tensor, predictors: Predictors) -> Tensor:
        design, applies = predictors.designs[self.index], predictors.applies[self.index]
        if applies is None or isinstance(sites, Array):
            return function(sites, design) if applies is None else applies * function(sites, design)
        # A program cannot skip rows, but results can.
        rows, result = applies > 0, np.zeros((*sites.shape[:-1], len(applies)))
        result[..., rows] = function(sites, spline.Design(*(part[rows] for part in design)))
        return result


@dataclass(frozen=True)
class Intercept(Term[None]):
    """The mean over the rows, about which all other terms average zero."""

    spread: float = 1.0
    watched = "level"

    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> None:
        return None

    def declare(self, constants: None) -> dict[str, Tensor]:
        return {"level": numpyro.sample("level", dist.Normal(0.0, self.spread))}

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        return values["level"][..., None]


@dataclass(frozen=True)
class Slopes(Term[np.ndarray]):
    """One coefficient for each linear column."""

    watched = "linear"

    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> np.ndarray:
        """Return the scale of each slope's prior, which is large if other terms nearly repeat its column."""
        others = [
            values if applies is None else applies * (values - values[applies > 0].mean())
            for x, design, applies in zip(predictors.x, predictors.designs, predictors.applies, strict=True)
            for values in (x, design.cell)
        ]
        columns = np.column_stack([np.asarray(predictors.linear), *others])
        columns = (columns - columns.mean(0)) / np.where(np.ptp(columns, 0) > 0, columns.std(0), 1)
        # Columns that are exactly dependent inflate nothing, since no data can part them.
        inflation = np.diag(np.linalg.pinv(columns.T @ columns / len(columns), 1e-11, hermitian=True))
        return 2.5 * np.sqrt(np.maximum(inflation[: -len(others)], 1))

    def declare(self, constants: np.ndarray) -> dict[str, Tensor]:
        return {"linear": numpyro.sample("linear", dist.StudentT(4.0, 0.0, constants).to_event(1))}

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        assert predictors.linear is not None
        return values["linear"] @ predictors.linear.T


@dataclass(frozen=True)
class RandomIntercepts(Term[np.ndarray]):
    """One effect for each level of a factor. The intercept takes their mean, or it would follow them all."""

    index: int

    @property
    def watched(self) -> str:
        return f"group{self.index}_sd"

    @property
    def unkept(self) -> tuple[str, ...]:
        return (f"group{self.index}_scores",)

    def prepare(self, predictors: Predictors, geometries: Sequence[Geometry]) -> np.ndarray:
        """Return the number of rows at each level."""
        return np.bincount(predictors.groups[self.index]).astype(float)

    def declare(self, constants: np.ndarray) -> dict[str, Tensor]:
        name, spread = f"group{self.index}", numpyro.sample(self.watched, dist.HalfNormal(1.0))
        # Each effect is measured in about its posterior spread, which avoids a funnel with few rows or many.
        unit = spread * lax.rsqrt(1 + 4 * constants * spread**2)
        effects = unit * numpyro.sample(f"{name}_scores", dist.Normal(0.0, spread / unit).to_event(1))
        sites = {f"{name}_effects": effects, f"{name}_mean": effects @ constants / constants.sum()}
        return {key: numpyro.deterministic(key, value) for key, value in sites.items()}

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        name, group = f"group{self.index}", predictors.groups[self.index]
        return (group >= 0) * look_up(values[f"{name}_effects"], group) - values[f"{name}_mean"][..., None]


def other_terms(predictors: Predictors, spread: float = 1.0) -> list[Term]:
    """Return the terms that go with a formula's curves: an intercept, and any that its predictors have."""
    slopes = [] if predictors.linear is None else [Slopes()]
    return [Intercept(spread), *slopes, *map(RandomIntercepts, range(len(predictors.groups)))]
