"""Backends turn problems into draws. Each does one thing, and may wrap another."""

from collections.abc import Iterator, Sequence

from tqdm.auto import tqdm

from constrained_gp.fitting.backends.base import Backend, Run
from constrained_gp.fitting.backends.library import Weighed
from constrained_gp.fitting.backends.mcmc import MOST_SAMPLES, Mcmc, Restart, SampleOn
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.backends.surrogate import Reweighted
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.inference.runtime import compiling
from constrained_gp.inference.runtime.samplers import NUTS_DEPTHS

_PATIENCE = 4000


def backend_for(
    options: RegressionOptions, bar: tqdm, num_groups: int = 1, default: str = "elliptical"
) -> Backend:
    """Return the backend that the options ask for, for one of so many regressions."""
    backend: Backend = SampleOn(chains := Mcmc(options, sampler := options.sampler or default, bar))
    if sampler in (default, "elliptical") and options.num_warmup is None and options.num_samples is None:
        # The kernel starts again on the code that it has. NUTS would have to compile, so it waits longer.
        patience = MOST_SAMPLES if sampler in NUTS_DEPTHS else _PATIENCE
        backend = Restart(SampleOn(chains, patience), SampleOn(Mcmc(options, "careful", bar)))
    backend = backend if sampler in NUTS_DEPTHS else Reweighted(backend, options)
    return backend if options.asks_for_chains else Weighed(options, backend, num_groups)


def solve(
    backend: Backend, problems: Sequence[RegressionProblem]
) -> Iterator[tuple[int, RegressionProblem, Run]]:
    """Yield each regression's place, its final form, and that one's run. Noise may turn out dependent."""
    again: dict[tuple, list[tuple[int, RegressionProblem]]] = {}
    for place, run in backend.run(problems):
        if successor := problems[place].successor(run.sites):
            again.setdefault(compiling.signature(successor.data), []).append((place, successor))
        else:
            yield place, problems[place], run
    for batch in again.values():
        for at, run in backend.run([problem for _, problem in batch]):
            yield *batch[at], run
