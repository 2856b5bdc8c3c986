"""A backend for single curves, which weighs and moves draws from the prior. See docs/library.md."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from constrained_gp.fitting.backends import base
from constrained_gp.fitting.backends.base import Backend, ConvergenceWarning, Run, Verdict
from constrained_gp.fitting.backends.doses import MAX_DOSES, group_of
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.defaults import MANY_ROWS
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.inference.diagnostics import MIN_ESS
from constrained_gp.inference.library import entries
from constrained_gp.inference.library.population import Population
from constrained_gp.inference.library.samples import Group, Sample
from constrained_gp.inference.library.search import Effort, Search
from constrained_gp.inference.runtime import runner
from constrained_gp.inference.runtime.isolation import single_threaded

# By then the moves have cost more than the kernel would. And with few families their error is unknown.
_MOST_ROUNDS, _MIN_FAMILIES = 40, 5
_CHEAPER = 3  # about how many rounds at few doses cost as much as one otherwise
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
    most = MAX_DOSES if is_pooled else MANY_ROWS
    return f"at most {most} distinct x" if len(np.unique(problem.rows[0])) > most else None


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
        chunks = min(1 + math.isqrt(self.num_groups) // 2, entries.MAX_CHUNKS)
        effort = Effort(count, wanted, chunks, _MOST_ROUNDS, _MIN_FAMILIES if self.otherwise else 0)
        groups = {
            at: group_of(own, numbers[at] if numbers else at)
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
        given, groups = list(problems.values()), [group_of(own, number) for number, own in problems.items()]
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
            # A large library pays only if many groups see it alike.
            own = effort._replace(max_chunks=min(effort.max_chunks, len(places)))
            if len(np.unique(problems[places[0]].rows[0])) <= MAX_DOSES:
                own = own._replace(max_rounds=_CHEAPER * own.max_rounds)
            for first in range(0, len(places), size := _GROUPS_AT_ONCE * len(devices)):
                with single_threaded():
                    samples = search.run([groups[place] for place in places[first : first + size]], own)
                yield from zip(places[first:], itertools.repeat(search), samples)
