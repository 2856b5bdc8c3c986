"""Backends turn problems into draws. Each does one thing, and may wrap another."""

from collections.abc import Iterator, Sequence

from tqdm.auto import tqdm

from constrained_gp.fitting.backends.base import Backend, Problem, Run
from constrained_gp.fitting.backends.mcmc import Mcmc, Restart, SampleOn
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.backends.surrogate import Reweighted
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.inference.runtime import compiling


def solve(
    options: RegressionOptions, problems: Sequence[RegressionProblem], bar: tqdm
) -> Iterator[tuple[int, RegressionProblem, Run]]:
    """Yield each regression's place, its final form, and that one's run. Noise may turn out dependent."""
    again: dict[tuple, list[tuple[int, RegressionProblem]]] = {}
    for place, run in _run(options, problems, bar):
        if successor := problems[place].successor(run.sites):
            again.setdefault(compiling.signature(successor.data), []).append((place, successor))
        else:
            yield place, problems[place], run
    for batch in again.values():
        for at, run in _run(options, [problem for _, problem in batch], bar):
            yield *batch[at], run


def _run(options: RegressionOptions, problems: Sequence[Problem], bar: tqdm) -> Iterator[tuple[int, Run]]:
    """Yield the place and the run of each regression, by the backend that the options ask for."""
    chains = Mcmc(options, options.sampler, bar)
    backend: Backend = SampleOn(chains)
    if options.sampler == "elliptical" and options.num_warmup is None and options.num_samples is None:
        backend = Restart(SampleOn(chains, gives_up=True), SampleOn(Mcmc(options, "thorough", bar)))
    return (backend if options.sampler == "nuts" else Reweighted(backend, options)).run(problems)
