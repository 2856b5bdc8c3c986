"""A backend for curves with few distinct x, which weighs draws from the prior. See docs/many.md."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from constrained_gp.fitting.backends import base
from constrained_gp.fitting.backends.base import MIN_ESS, Backend, ConvergenceWarning, Run, Verdict
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.inference.library import entries
from constrained_gp.inference.library.population import Population
from constrained_gp.inference.library.samples import Group, Sample
from constrained_gp.inference.library.search import Effort, Search
from constrained_gp.inference.library.weights import Sums
from constrained_gp.inference.runtime import runner
from constrained_gp.inference.runtime.isolation import single_threaded
from constrained_gp.numerics import spline

MAX_DOSES = 32
# By then the moves have cost about as much as the kernel would.
_MOST_ROUNDS = 120
_GROUPS_AT_ONCE, _MOST_ESS = 32, 4000
# A pool learns from at most this many groups, in so many rough searches.
MOST_TEACHERS, _NUM_LESSONS = 500, 2


def obstacle(problem: RegressionProblem, is_pooled: bool = False) -> str | None:
    """Say what keeps a problem from this backend, if anything does."""
    if not entries.is_covered(problem.model):
        return (
            "the default prior, a built-in shape, a Gaussian, binomial or Poisson family, no link='hazard', "
            "and noise that is independent and not given by se alone"
        )
    limits = problem.data.constants[0].limits
    if problem.data.censored is not None or any(own is not None for own in limits[:3]):
        return "no bounds, through or censored readings"
    is_few = len(np.unique(problem.rows[0])) <= MAX_DOSES
    return None if is_few or (problem.model.family.is_gaussian and not is_pooled) else f"at most {MAX_DOSES} distinct x"


class Weighed(NamedTuple):
    """Hands the problems that it does not suit to another backend."""

    options: RegressionOptions
    otherwise: Backend | None
    num_groups: int  # in all, which decides how large a library pays
    pool: Population | None = None

    def run(self, problems: Sequence[Any], numbers: Sequence[int] = ()) -> Iterator[tuple[int, Run]]:
        """`numbers` are those by which the pool knows the problems."""
        chains, left = self.options.num_chains, set(range(len(problems)))
        length = (
            math.ceil(base.KEPT_DRAWS / chains) if self.num_groups > base.MANY_GROUPS else base.NUM_SAMPLES
        )
        count = math.prod(shape := (chains, self.options.num_samples or length))
        wanted = min(max(1.1 * MIN_ESS, count / 4), 0.6 * count, _MOST_ESS)
        effort = Effort(
            count, wanted, min(2 + math.isqrt(self.num_groups) // 2, entries.MAX_CHUNKS), _MOST_ROUNDS
        )
        groups = {
            at: _group(own, numbers[at] if numbers else at)
            for at, own in enumerate(problems)
            if not obstacle(own)
        }
        for place, search, sample in self._samples(problems, groups, effort):
            verdict = Verdict(r_hat=np.nan, ess=(ess := sample.ess(count)))
            if ess >= MIN_ESS or self.otherwise is None:
                packed = search.packed(groups[place], sample, shape)
                message = f"The fit has only {ess:.0f} effective draws (should be at least {MIN_ESS})."
                doubts = (ConvergenceWarning(message),) if ess < MIN_ESS else ()
                left.remove(place)
                yield place, Run(packed.sites(sample.table), verdict, doubts, packed=(sample.table, packed))
        if self.otherwise:
            yield from base.run_some(self.otherwise, problems, sorted(left))

    def taught(self, problems: dict[int, RegressionProblem]) -> "Weighed":
        """Return this backend with a pool that has learnt from these problems, given by number."""
        pooled = self._replace(pool=(pool := Population(list(problems))))
        given, groups = list(problems.values()), [_group(own, number) for number, own in problems.items()]
        for _ in range(_NUM_LESSONS):
            found = {
                at: own
                for at, _, own in pooled._samples(given, dict(enumerate(groups)), Effort(0, 200, 2, 0))
            }
            pool.learn(groups, [found[at] for at in range(len(groups))])
        return pooled

    def _samples(
        self, problems: Sequence[RegressionProblem], groups: dict[int, Group], effort: Effort
    ) -> Iterator[tuple[int, Search, Sample]]:
        options, alike = self.options, dict[tuple, list[int]]()
        devices = runner.accelerators(options.devices, self.num_groups) or [runner.cpu()]
        for place, group in groups.items():
            alike.setdefault((problems[place].model, group.key), []).append(place)
        for (model, _), places in alike.items():
            search = Search(model, groups[places[0]], options.seed, devices, self.pool)
            for first in range(0, len(places), size := _GROUPS_AT_ONCE * len(devices)):
                with single_threaded():
                    samples = search.run([groups[place] for place in places[first : first + size]], effort)
                yield from zip(places[first:], itertools.repeat(search), samples)


def _group(problem: RegressionProblem, number: int) -> Group:
    (x, y, size), posterior, family = problem.rows, problem.posterior({}), problem.model.family
    size, knots = np.ones(len(y)) if size is None else size, problem.knots[0]
    doses, at = np.unique(x, return_inverse=True)
    if len(doses) > MAX_DOSES:
        design, (num_rows, weight, totals, squares) = _two_for_each_cell(x, y, size, knots)
        start = totals
    else:
        # Few lengths, so that little is compiled.
        length = 4 * math.ceil(len(doses) / 4)
        design = spline.locate(doses.take(np.arange(length), mode="clip"), knots)
        num_rows, weight = (np.bincount(at, own, length) for own in (np.ones(len(y)), size))
        totals = np.bincount(at, y if family.is_count else size * y, length)
        squares = np.zeros(length)
        if family.is_count:
            start = (weight > 0) * posterior.standardise(
                (totals + 0.5) / (weight + (weight == 0) + family.link.is_probability)
            )
        else:
            start = totals = totals / (weight + (weight == 0))
            squares = np.bincount(at, size * (y - totals[at]) ** 2, length)
    sums = Sums(num_rows, weight, totals, squares, start, problem.data.offset, problem.data.noise_floor)
    unit = 0.0 if family.is_count else posterior.scale.spread * math.sqrt(posterior.unit_size)
    return Group(number, problem.data, jax.tree.map(np.asarray, sums), design, posterior.scale, unit)


def _two_for_each_cell(x, y, size, knots):
    cell, before, after = spline.locate(x, knots)
    count = len(knots) - 1
    weight = np.bincount(cell, size, count)

    def mean(values):
        return np.bincount(cell, size * values, count) / (weight + (weight == 0))

    place = (x - knots[cell]) / np.diff(knots)[cell]
    offset = place - mean(place)[cell]
    score = offset / np.sqrt(mean(offset**2) + 1e-12)[cell]
    before, after, heights = (np.append(mean((1 - score) * own), mean((1 + score) * own)) for own in (before, after, y))
    squares = weight * mean((y - mean(y)[cell] - score * mean(score * y)[cell]) ** 2)
    num_rows, weight, squares = np.tile([np.bincount(cell, minlength=count), weight, squares], 2) / 2
    return spline.Design(np.tile(np.arange(count), 2), before, after), (num_rows, weight, heights, squares)
