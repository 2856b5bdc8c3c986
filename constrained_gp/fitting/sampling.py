"""Samples until the chains agree."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from constrained_gp import checks
from constrained_gp.inference import runner
from constrained_gp.inference.diagnostics import ess_and_r_hat

MAX_R_HAT = 1.01
MIN_ESS = 400

_NUM_WARMUP = {"elliptical": 200, "nuts": 500}
_NUM_SAMPLES = 1000
_MOST_SAMPLES = 16000


class ConvergenceWarning(UserWarning):
    """The chains do not agree well enough for the result to be trusted."""


@dataclass(frozen=True)
class Sampling:
    """The options that every kind of fit shares."""

    sampler: str
    num_chains: int
    num_warmup: int | None
    num_samples: int | None
    seed: int
    progress_bar: bool

    def __post_init__(self) -> None:
        checks.check_choice("sampler", self.sampler, runner.SAMPLERS)
        checks.check_count("num_chains", self.num_chains, 1, 1024)
        checks.check_count("seed", self.seed, 0, 2**64 - 1)
        for name, value, low in (("num_warmup", self.num_warmup, 0), ("num_samples", self.num_samples, 1)):
            if value is not None:
                checks.check_count(name, value, low, 10**6)

    def run(
        self, model: Callable[[Any], None], data: Any, watched: Callable[[dict[str, np.ndarray]], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return draws of every site. Convergence is judged on `watched(draws)`: (chain, draw, quantity)."""
        num_warmup = _NUM_WARMUP[self.sampler] if self.num_warmup is None else self.num_warmup
        count = self.num_samples or _NUM_SAMPLES
        seeds = np.random.SeedSequence(self.seed).generate_state(2 * self.num_chains).reshape(-1, 2)
        total = self.num_chains * (num_warmup + count)
        with tqdm(
            total=total, desc="sampling", unit="draw", disable=not self.progress_bar, leave=False
        ) as bar:
            chains = runner.Chains(model, data, self.sampler, num_warmup, seeds)
            draws = chains.run(num_warmup, count, bar.update)
            ess, r_hat = _worst(watched(draws))
            # The margins allow for points between those that are watched.
            while (
                not (ess > 1.2 * MIN_ESS and r_hat < MAX_R_HAT - 0.002)
                and not self.num_samples
                and count < _MOST_SAMPLES
            ):
                bar.total += self.num_chains * count
                more = chains.run(0, count, bar.update)
                draws, count = (
                    runner.combine(functools.partial(np.concatenate, axis=1), [draws, more]),
                    2 * count,
                )
                ess, r_hat = _worst(watched(draws))
        if not (ess >= MIN_ESS and r_hat < MAX_R_HAT):
            warnings.warn(
                f"The fit has not converged after {count} draws a chain: R-hat is {r_hat:.3f} "
                f"(should be under {MAX_R_HAT}), with {ess:.0f} effective draws (should be at least "
                f"{MIN_ESS}). Fit again with num_warmup={4 * max(num_warmup, 250)} and "
                f"num_samples={4 * max(count, 500)}, or with fewer knots.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return draws


def _worst(values: np.ndarray) -> tuple[float, float]:
    ess, r_hat = ess_and_r_hat(values)
    return ess.min(), r_hat.max()
