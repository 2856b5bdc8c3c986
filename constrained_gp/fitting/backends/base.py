"""What a backend is given, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from constrained_gp.inference.diagnostics import MIN_ESS, ess_and_r_hat
from constrained_gp.inference.library.packed import Packed, Table
from constrained_gp.inference.runtime.samplers import Buildable
from constrained_gp.numerics.arrays import Draws

MAX_R_HAT = 1.01
NUM_SAMPLES = 1000  # for each chain, unless a sampler starts with fewer
# With more groups than this, each keeps only so many draws in all.
MANY_GROUPS, KEPT_DRAWS = 256, 1000


class ConvergenceWarning(UserWarning):
    """The chains do not agree well enough for the result to be trusted."""


class Verdict(NamedTuple):
    """What some draws amount to."""

    fault: str | None = None  # why they cannot be trusted
    narrow: bool = False  # whether they pass with so little to spare that more are worth taking
    r_hat: float = 1.0
    ess: float = np.nan
    cure: str | None = None  # what to do, if more draws would not help

    @staticmethod
    def of(values: np.ndarray) -> "Verdict":
        """Judge draws (chain, draw, quantity). The margin allows for points between the knots."""
        # A pinned point, or one that rests on a bound, does not move.
        sizes, r_hats = ess_and_r_hat(values[..., ~(np.ptp(values, (0, 1)) < 1e-12)])
        ess, r_hat = float(np.min(sizes, initial=np.inf)), float(np.max(r_hats, initial=1))
        if ess >= MIN_ESS and r_hat < MAX_R_HAT:
            return Verdict(None, ess < 1.2 * MIN_ESS or r_hat > MAX_R_HAT - 0.002, r_hat, ess)
        mixing = f"R-hat is {r_hat:.3f} (should be under {MAX_R_HAT})"
        fault = f"{mixing}, with {ess:.0f} effective draws (should be at least {MIN_ESS})"
        return Verdict(fault, False, r_hat, ess)


class Run(NamedTuple):
    sites: Draws  # empty if the problem refused them
    verdict: Verdict = Verdict()
    doubts: tuple[Warning, ...] = ()  # a warning, if the draws have not converged
    is_hopeless: bool = False  # whether it ended early, since more draws could not be enough
    packed: tuple[Table, Packed] | None = None  # the same draws, in less memory


class Problem(ABC):
    """A posterior to sample."""

    data: tuple
    width: int  # about how many numbers a draw holds

    @abstractmethod
    def method(self, sampler: str, num_warmup: int) -> Buildable:
        """Return what to compile."""

    @abstractmethod
    def judge(self, sites: Draws) -> Verdict: ...

    def eased(self, count: int) -> list:
        """Return up to `count` stages of easier data, for a careful warm-up."""
        return []

    def correct(self, sites: Draws) -> Draws:
        """Turn a batch of draws on `data` into the posterior's, or return none if that cannot be done."""
        return sites


class Backend(Protocol):
    def run(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Run]]:
        """Yield the place and the run of each problem as it ends. They must share compiled code."""


def run_some(backend: Backend, problems: Sequence[Problem], places: list[int]) -> Iterator[tuple[int, Run]]:
    """Run the problems at some places."""
    for index, run in backend.run([problems[place] for place in places]) if places else ():
        yield places[index], run
