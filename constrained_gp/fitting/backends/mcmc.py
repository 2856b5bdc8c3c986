"""Chains that sample on until they agree, and start again if they never could."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from constrained_gp.fitting.backends import base
from constrained_gp.fitting.backends.base import (
    MAX_R_HAT,
    NUM_SAMPLES,
    Backend,
    ConvergenceWarning,
    Problem,
    Run,
)
from constrained_gp.fitting.options import SamplingOptions
from constrained_gp.inference.chain import LONGER
from constrained_gp.inference.runtime import runner, samplers
from constrained_gp.numerics.arrays import Draws

MAX_BYTES = 8 * 2**30

MOST_SAMPLES = 16000


class Plan(NamedTuple):
    """How to run a kernel, unless the options say otherwise."""

    kernel: str
    num_warmup: int
    num_samples: int  # before the draws are first judged
    is_careful: bool = False  # whether the warm-up begins on easier data, and trajectories may be longer


PLANS = {
    "elliptical": Plan("elliptical", 200, 500),
    "careful": Plan("elliptical", 600, 500, True),
    "thorough": Plan("thorough", 1200, NUM_SAMPLES, True),
    "nuts": Plan("nuts", 500, NUM_SAMPLES),
    "shallow": Plan("shallow", 300, 500),
    "sparse": Plan("sparse", 200, NUM_SAMPLES),
}


def progress_bar(options: SamplingOptions, total: int = 0) -> tqdm:
    return tqdm(total=total, desc="sampling", unit="draw", disable=not options.progress_bar, leave=False)


def plan_for(options: SamplingOptions, sampler: str) -> Plan:
    plan = PLANS[sampler]
    warmup = plan.num_warmup if options.num_warmup is None else options.num_warmup
    return plan._replace(num_warmup=warmup, num_samples=options.num_samples or plan.num_samples)


def first_run(options: SamplingOptions, sampler: str) -> int:
    """The iterations of all chains before they are first judged."""
    return options.num_chains * ((plan := plan_for(options, sampler)).num_warmup + plan.num_samples)


class Mcmc(NamedTuple):
    """The chains of one sampler."""

    options: SamplingOptions
    sampler: str
    bar: tqdm

    def start(self, problems: Sequence[Problem]) -> Callable[[int, list[int]], list[Draws]]:
        """Return a function that takes so many more draws for the problems at some places."""
        options, (kernel, warmup, _, is_careful) = self.options, plan_for(self.options, self.sampler)
        stages, stretch = (warmup // (2 * samplers.CHUNK), LONGER) if is_careful else (0, 1)
        easier = list(map(list, zip(*(problem.eased(stages) for problem in problems), strict=True)))
        method, groups = problems[0].method(kernel, warmup), [problem.data for problem in problems]
        self.bar.total += len(problems) * first_run(options, self.sampler)
        self.bar.refresh()
        chains = runner.start_chains(method, groups, options.seeds, warmup, options.devices)

        def more(count: int, places: list[int]) -> list[Draws]:
            batches = chains.run(count, self.bar.update, places, easier, stretch)
            return [problems[place].correct(batches.pop(0)) for place in places]

        return more

    def advice(self, count: int) -> str:
        """What to try after `count` draws a chain were not enough."""
        sampler = "" if self.sampler in ("nuts", "sparse") else "sampler='thorough', "
        warmup = max(4 * plan_for(self.options, self.sampler).num_warmup, PLANS["thorough"].num_warmup)
        longer = f"num_warmup={warmup} and num_samples={4 * max(count, 500)}"
        return f"Fit again with {sampler}{longer}, or with a simpler model."


class SampleOn(NamedTuple):
    """Doubles the draws until they pass, unless their number was given, or they show that none would do."""

    source: Mcmc
    patience: int | None = None  # a run that would need more draws a chain is left for a restart

    def run(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Run]]:
        options, count = self.source.options, plan_for(self.source.options, self.source.sampler).num_samples
        if count > (most := MAX_BYTES // (8 * problems[0].width * options.num_chains)):
            raise ValueError(
                f"{options.num_chains} chains of {count:,} draws would take over {MAX_BYTES >> 30} GiB, "
                f"which is the limit. Use num_samples={most} or less, or fewer chains or knots."
            )
        most, more = options.num_samples or min(most, MOST_SAMPLES), self.source.start(problems)
        draws = dict(enumerate(more(count, list(range(len(problems))))))
        while True:
            for place in list(draws):
                if run := self._ended(problems[place], draws[place], count, most):
                    del draws[place]
                    yield place, run
            if not draws:
                return
            self.source.bar.total += len(draws) * options.num_chains * count
            for place, new in zip(list(draws), more(count, list(draws)), strict=True):
                draws[place] = new and {key: np.hstack([draws[place][key], new[key]]) for key in new}
            count *= 2

    def _ended(self, problem: Problem, sites: Draws, count: int, most: int) -> Run | None:
        if not sites:
            return Run(sites)
        verdict = problem.judge(sites)
        # R-hat's excess over 1 falls as draws grow.
        needed = count * (verdict.r_hat - 1) / (MAX_R_HAT - 1)
        if self.patience and not verdict.cure and needed > min(self.patience, most):
            return Run(sites, verdict, is_hopeless=True)
        # A chain that is stuck gets one doubling in which to come free.
        is_vain = verdict.cure or 2 * count > most or (needed > 2 * most and count >= 1000)
        if (verdict.fault or verdict.narrow) and not is_vain:
            return None
        cure = verdict.cure or self.source.advice(count)
        message = f"The fit has not converged after {count} draws a chain: {verdict.fault}. {cure}"
        return Run(sites, verdict, (ConvergenceWarning(message),) if verdict.fault else ())


class Restart(NamedTuple):
    """Gives a second backend the problems that the first finds hopeless."""

    first: Backend
    second: Backend

    def run(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Run]]:
        lost = []
        for place, run in self.first.run(problems):
            if run.is_hopeless:
                lost.append(place)
            else:
                yield place, run
        yield from base.run_some(self.second, problems, lost)
