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
from constrained_gp.inference.runtime import runner, samplers
from constrained_gp.numerics.arrays import Draws

MAX_BYTES = 8 * 2**30

_NUM_WARMUP = {"elliptical": 200, "thorough": 1200, "nuts": 500, "shallow": 300, "sparse": 200}
_MOST_SAMPLES = 16000


def progress_bar(options: SamplingOptions, total: int = 0) -> tqdm:
    return tqdm(total=total, desc="sampling", unit="draw", disable=not options.progress_bar, leave=False)


def first_run(options: SamplingOptions, sampler: str) -> int:
    """The iterations of all chains before they are first judged."""
    return options.num_chains * (_warmup(options, sampler) + _first_draws(options, sampler))


class Mcmc(NamedTuple):
    """The chains of one sampler."""

    options: SamplingOptions
    sampler: str
    bar: tqdm

    def start(self, problems: Sequence[Problem]) -> Callable[[int, list[int]], list[Draws]]:
        """Return a function that takes so many more draws for the problems at some places."""
        options, warmup = self.options, _warmup(self.options, self.sampler)
        stages = warmup // (2 * samplers.CHUNK) if self.sampler == "thorough" else 0
        easier = list(map(list, zip(*(problem.eased(stages) for problem in problems), strict=True)))
        method, groups = problems[0].method(self.sampler, warmup), [problem.data for problem in problems]
        self.bar.total += len(problems) * first_run(options, self.sampler)
        self.bar.refresh()
        chains = runner.start_chains(method, groups, options.seeds, warmup, options.devices)

        def more(count: int, places: list[int]) -> list[Draws]:
            batches = chains.run(count, self.bar.update, places, easier)
            return [problems[place].correct(batches.pop(0)) for place in places]

        return more

    def advice(self, count: int) -> str:
        """What to try after `count` draws a chain were not enough."""
        sampler = "sampler='thorough', " if self.sampler in ("elliptical", "thorough", "shallow") else ""
        warmup = max(4 * _warmup(self.options, self.sampler), _NUM_WARMUP["thorough"])
        longer = f"num_warmup={warmup} and num_samples={4 * max(count, 500)}"
        return f"Fit again with {sampler}{longer}, or with a simpler model."


class SampleOn(NamedTuple):
    """Doubles the draws until they pass, unless their number was given."""

    source: Mcmc
    gives_up: bool = False  # whether a hopeless run ends early

    def run(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Run]]:
        options, count = self.source.options, _first_draws(self.source.options, self.source.sampler)
        if count > (most := MAX_BYTES // (8 * problems[0].width * options.num_chains)):
            raise ValueError(
                f"{options.num_chains} chains of {count:,} draws would take over {MAX_BYTES >> 30} GiB, "
                f"which is the limit. Use num_samples={most} or less, or fewer chains or knots."
            )
        most, more = options.num_samples or min(most, _MOST_SAMPLES), self.source.start(problems)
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
        if self.gives_up and not verdict.cure and (verdict.r_hat - 1) * count > (MAX_R_HAT - 1) * most:
            return Run(sites, verdict, is_hopeless=True)
        if (verdict.fault or verdict.narrow) and not verdict.cure and 2 * count <= most:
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


def _first_draws(options: SamplingOptions, sampler: str) -> int:
    return options.num_samples or NUM_SAMPLES // (2 if sampler in ("elliptical", "shallow") else 1)


def _warmup(options: SamplingOptions, sampler: str) -> int:
    return _NUM_WARMUP[sampler] if options.num_warmup is None else options.num_warmup
