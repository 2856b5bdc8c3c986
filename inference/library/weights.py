"""Proposes an entry and the sites that go with it, and weighs the proposal by the model's own density.

Only `Weigh`'s last step decides the posterior. All before it is approximate, and decides the efficiency.
Arrays have the entries along their last axis.
"""

import functools
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from constrained_gp.inference.library import entries
from constrained_gp.models import noise
from constrained_gp.models.families import Law
from constrained_gp.models.links import LINK_SPREAD
from constrained_gp.models.regression import Regression, RegressionData
from constrained_gp.numerics.arrays import Either, Tensor, Values, namespace

TAILS = 6.0  # the degrees of freedom of the proposals
_NEWTON_STEPS = 4


class Sums(NamedTuple):
    """One group's rows by distinct x, filled up with zeros."""

    num_rows: Tensor
    num_repeats: Tensor  # how many of those say nothing of the noise's size
    weight: Tensor  # or trials, or exposure
    y: Tensor  # the weighted mean, or the total count
    squares: Tensor  # about that mean
    start: Tensor  # a guess at the standardised curve
    offset: float
    noise_floor: float


class NoiseGuide(NamedTuple):
    """For a noise s, log(s) has the log density ``offset - power log(s) - squares/2s^2 - rate s^2/2``."""

    offset: Tensor | float
    power: Tensor | float
    squares: Tensor | float
    rate: Tensor | float = 1e-9

    @staticmethod
    def about(noise: float, num_rows: float, share: float) -> "NoiseGuide":
        """As if so many rows had shown this noise."""
        offset = np.log(share * num_rows**0.5) + num_rows * (np.log(noise) + 0.5)
        return NoiseGuide(offset, num_rows, num_rows * noise**2)


class Guide(NamedTuple):
    """Rough priors. Those of the intercept, any slope and the size are about Student's t."""

    means: Tensor
    spreads: Tensor
    tails: Tensor
    noises: tuple[NoiseGuide, ...]  # a mixture

    @staticmethod
    def of(model: Regression, data: RegressionData) -> "Guide":
        """Like the model's own priors."""
        spreads, shape = (
            np.array([2.0, *[4.0] * entries.has_slope(model), 2.5]),
            noise.concentration(data.num_rows),
        )
        return Guide(
            0 * spreads,
            spreads,
            np.full(len(spreads), 3.0),
            (NoiseGuide(0.0, -0.8 * shape, 0.0, 1.4 * shape),),
        )


class Doses(NamedTuple):
    """What takes an entry to the distinct x."""

    knots: Tensor
    steps: Tensor  # (x, step): how much of each step lies before each x
    line: Tensor  # the steps of a slope of 1
    waves: Tensor  # (x, wave)
    log_odds: Tensor  # by which a pool favours each class of shapes, with constant or varying noise


class View(NamedTuple):
    """Entries at the distinct x. What a family does not need is empty."""

    columns: list  # any line, and then the curve of size 1
    products: list[list]  # of 1 and those, times the noise's precision: a lower triangle
    shift: Tensor  # of the log of the noise
    log_odds: Tensor

    @staticmethod
    def of(model: Regression, sites: Values, doses: Doses) -> "View":
        xp, unit = namespace(sites["steps"]), sites.get("unit", np.ones(1, np.float32))
        columns = [doses.steps @ sites["steps"].T * unit]
        if entries.has_slope(model):
            columns.insert(0, (doses.steps @ doses.line)[:, None] * (unit > 0))
        shift = xp.zeros_like(columns[-1][:, :1])
        if model.varying_noise:
            # A greater range would leave sums of squares to rounding.
            shift = xp.clip(doses.waves @ sites["wave_weights"].T, -4, 4)
        log_odds = doses.log_odds[tuple(sites.get(name, 0 * unit).astype(int) for name in ("kind", "varies"))]
        if not model.family.is_gaussian:
            return View(columns, [], shift, log_odds)
        weighted = [(precision := xp.exp(-2 * shift)), *(precision * column for column in columns)]
        products = [[own, *(own * column for column in columns[:at])] for at, own in enumerate(weighted)]
        return View([], products, shift, log_odds)


class Proposals(NamedTuple, Generic[Either]):
    intercept: Either
    slope: Either
    size: Either
    log_noise_size: Either
    log_weight: Either  # the likelihood and any slope's prior, over the proposal's density given the entry
    log_prior: Either  # of the intercept, the size and the log of the noise's size


class _Normal(NamedTuple):
    """A quadratic in the coefficients, factored as L D L'. The last coefficient cannot be negative."""

    pivots: list
    factors: list[list]
    least: Array  # with that coefficient free

    @staticmethod
    def of(gram: list[list], precision: Tensor | float, means: Tensor, variances: list) -> "_Normal":
        """`gram` is the lower triangle for the columns and then the response."""
        matrix, pivots, factors = [[precision * entry for entry in row] for row in gram], [], []
        for at, (mean, variance) in enumerate(zip(means, variances, strict=True)):
            matrix[at][at] += (weight := 1 / variance)
            matrix[-1][at] += mean * weight
            matrix[-1][-1] += mean**2 * weight
        for at, variance in enumerate(variances):
            pivots.append(jnp.maximum(matrix[at][at], 1 / variance))
            factors.append([row[at] / pivots[at] for row in matrix[at + 1 :]])
            for row, factor in zip(matrix[at + 1 :], factors[at], strict=True):
                for column in range(at + 1, len(row)):
                    row[column] -= factor * matrix[column][at]
        return _Normal(pivots, factors, matrix[-1][-1])

    def score(self) -> Array:
        """How many standard deviations the last coefficient would lie above zero."""
        return self.factors[-1][0] * jnp.sqrt(self.pivots[-1])

    def minimum(self) -> Array:
        return jnp.maximum(self.least, 0) + self.pivots[-1] * jnp.minimum(self.factors[-1][0], 0) ** 2

    def coefficients(self, last: Array | None = None, scores: Tensor | None = None) -> list:
        """The mode, or given the last coefficient, the others at so many deviations from theirs."""
        found = [jnp.maximum(self.factors[-1][0], 0) if last is None else last]
        for at in reversed(range(len(self.pivots) - 1)):
            *factors, mean = self.factors[at]
            mean -= sum(factor * later for factor, later in zip(factors, found, strict=True))
            found.insert(0, mean if scores is None else mean + scores[at] / jnp.sqrt(self.pivots[at]))
        return found


class _Fit(NamedTuple):
    gram: list[list]
    variances: list  # of the guide, widened where the data disagree with it
    noise: Array | float  # its variance
    sharpness: Array | float  # the precision of its log
    log_likelihood: Tensor  # apart from the quadratic


def _fit(model: Regression, view: View, sums: Sums, guide: Guide) -> _Fit:
    columns, means = [1.0, *view.columns], guide.means

    def widened(mode: list) -> list:
        return [
            guide.spreads[at] ** 2 + (own - means[at]) ** 2 / guide.tails[at] for at, own in enumerate(mode)
        ]

    if model.family.is_gaussian:
        gram = [[sums.weight @ own for own in row] for row in view.products]
        gram.append([(sums.weight * sums.y) @ row[0] for row in view.products])
        gram[-1].append((sums.weight * sums.y**2 + sums.squares) @ view.products[0][0])
        free = _Normal.of(gram, 1.0, means, [1e3] * len(means))

        def mode(own: NoiseGuide) -> tuple[Array, Array, Tensor]:
            power, squares = (
                (sums.num_rows - sums.num_repeats).sum() + own.power,
                free.minimum() + own.squares + 1e-7,
            )
            # A root of a quadratic, in whichever form does not cancel.
            root = jnp.sqrt((freedom := power - len(means)) ** 2 + 4 * own.rate * squares)
            over, under = (
                jnp.where(freedom > 0, *pair)
                for pair in ((2 * squares, root - freedom), (root + freedom, 2 * own.rate))
            )
            variance = jnp.maximum(over / under, sums.noise_floor**2)
            fit = power * jnp.log(variance) + own.squares / variance + own.rate * variance + jnp.log(root)
            return variance, 2 * root, own.offset - fit / 2

        best, *others = map(mode, guide.noises)
        for other in others:
            is_better = other[2] - free.minimum() / other[0] / 2 > best[2] - free.minimum() / best[0] / 2
            best = jax.tree.map(functools.partial(jnp.where, is_better), other, best)
        fit = best[2] - sums.num_rows @ view.shift + sums.num_repeats @ jnp.minimum(view.shift, 0)
        return _Fit(gram, widened(free.coefficients()), *best[:2], fit)

    def log_kernel(curve: Array) -> Array:
        law = Law(sums.offset + LINK_SPREAD * curve, sums.weight[:, None], 0.0, {})  # type: ignore[arg-type]
        return jnp.asarray(model.family.log_kernel(sums.y[:, None], law))

    def expand(curve: Array) -> tuple[list[list], Array]:
        slope, bend = jax.jvp(jax.grad(lambda at: log_kernel(at).sum()), (curve,), (jnp.ones_like(curve),))
        # The least weight damps steps from where the likelihood is flat.
        weights = jnp.maximum(-bend, jnp.abs(slope) / 2 + 1e-9)
        parts = [*columns, curve + slope / weights]
        gram = [[(weights * row * other).sum(0) for other in parts[: at + 1]] for at, row in enumerate(parts)]
        return gram, (log_kernel(curve) + slope**2 / weights / 2).sum(0)

    def step(_: int, state: tuple[Array, list]) -> tuple:
        mode = _Normal.of(expand(state[0])[0], 1.0, means, state[1]).coefficients()
        return sum(own * column for own, column in zip(mode, columns, strict=True)), widened(mode)

    start = jnp.broadcast_to(sums.start[:, None], view.columns[-1].shape)
    curve, variances = jax.lax.fori_loop(
        0, _NEWTON_STEPS, step, (start, widened([0 * start[0]] * len(means)))
    )
    gram, fit = expand(curve)
    return _Fit(gram, variances, 1.0, 1.0, fit)


class Score(NamedTuple):
    """About the log of each entry's marginal likelihood, by Laplace's method."""

    model: Regression

    def __call__(self, view: View, own: tuple[Sums, Guide]) -> Tensor:
        fit = _fit(self.model, view, *own)
        normal = _Normal.of(fit.gram, 1 / fit.noise, own[1].means, fit.variances)
        score = normal.score()
        # About the normal's mass above zero, over its density's greatest value there.
        mass = jnp.where(score > 0, 1 + score / jnp.sqrt(score**2 + 1), 1 / (1 - 0.8 * score))
        for pivot, variance in zip(normal.pivots, fit.variances, strict=True):
            mass /= jnp.sqrt(pivot * variance)
        return view.log_odds + fit.log_likelihood - normal.minimum() / 2 + jnp.log(mass)


class Chosen(NamedTuple):
    """One group with some entries, and random numbers for each."""

    sites: Values  # with the entries along the first axis
    uniforms: Tensor
    scores: Tensor  # (3, entry), of Student's t
    sums: Sums
    guide: Guide
    data: RegressionData


class Weigh(NamedTuple):
    """Draws the other sites for each chosen entry."""

    model: Regression

    def __call__(self, doses: Doses, chosen: Chosen) -> Proposals[Array]:
        given = doses, chosen.sites, chosen.sums, chosen.guide
        model, (doses, sites, sums, guide) = self.model, jax.tree.map(jnp.float64, given)
        fit, law = _fit(model, View.of(model, sites, doses), sums, guide), dist.StudentT(TAILS)
        log_noise, log_proposal = jnp.zeros_like(chosen.uniforms), 0.0
        if model.family.is_gaussian:
            log_noise = jnp.log(fit.noise) / 2 + chosen.scores[-1] / jnp.sqrt(fit.sharpness)
            log_proposal = law.log_prob(chosen.scores[-1]) + jnp.log(fit.sharpness) / 2
        precision = 1 / (jnp.exp(2 * log_noise) + model.family.is_gaussian * sums.noise_floor**2)
        normal = _Normal.of(fit.gram, precision, guide.means, fit.variances)
        # A Cauchy law that is cut at zero, since a size that the data leave open has such tails.
        centre = normal.coefficients()[-1]
        spread = 0.8 / (jnp.sqrt(normal.pivots[-1]) * (1 - jnp.minimum(normal.score(), 0)))
        arc = np.pi / 2 + jnp.arctan(centre / spread)
        score = jnp.tan(np.pi / 2 - arc * chosen.uniforms)
        intercept, *slopes, size = normal.coefficients(centre + spread * score, chosen.scores)
        # A pool's flat entries have no size, so its prior may as well be this law.
        unit = sites.get("unit", jnp.ones_like(size))
        log_proposal -= (unit > 0) * jnp.log(arc * spread * (1 + score**2))
        for at, pivot in enumerate(normal.pivots[:-1]):
            log_proposal += law.log_prob(chosen.scores[at]) + jnp.log(pivot) / 2
        slope = slopes[0] if slopes else jnp.zeros_like(size)
        running = np.tri(len(doses.line) + 1, len(doses.line), -1).T
        steps = (size * unit)[:, None] * sites["steps"] + (slope * (unit > 0))[:, None] * doses.line
        points = intercept[:, None] + steps @ running

        def density(
            points: Array, waves: Array, slope: Array, size: Array, log_noise: Array, unit: Array
        ) -> tuple:
            given = {
                "control_points": points,
                "level": chosen.data.constants[0].centre @ points,
                "noise_level": jnp.exp(log_noise),
                "slope": slope,
                entries.size_site(model): size,
            }
            # Nothing that is used depends on the sites that are drawn here.
            with handlers.trace() as trace, handlers.seed(rng_seed=0), handlers.substitute(data=given):
                parameters = dict(model.declare(chosen.data))
            names = sorted(trace.keys() & {*given, "size"} - {"control_points"})
            logs = {name: trace[name]["fn"].log_prob(trace[name]["value"]) for name in names}
            logs[entries.size_site(model)] *= unit > 0
            parameters |= {"wave_weights": waves, "log_noise_size": log_noise}
            return model.log_likelihood(parameters, chosen.data) + logs.pop("slope", 0), sum(logs.values())

        fits, prior = jax.vmap(density)(points, sites.get("wave_weights"), slope, size, log_noise, unit)
        return Proposals(intercept, slope, size, log_noise, fits - log_proposal, prior + log_noise)
