"""The wrappers, around a source of draws that needs no chains."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from constrained_gp.fitting.backends.base import Verdict
from constrained_gp.fitting.backends.mcmc import Restart, SampleOn
from constrained_gp.fitting.options import SamplingOptions


class Toy(NamedTuple):
    """Its chains lie `gap` apart, and repeat each draw `stickiness` times."""

    gap: float = 0.0
    stickiness: int = 1
    width = 1

    def judge(self, sites):
        return Verdict.of(sites["x"])


def source(mixes=False, **options):
    rng = np.random.default_rng(0)

    def draw(problem, count):
        values = np.repeat(rng.normal(size=(4, count // problem.stickiness, 1)), problem.stickiness, 1)
        return {"x": values + (not mixes) * problem.gap * np.arange(4)[:, None, None]}

    return SimpleNamespace(
        options=SamplingOptions(**options),
        sampler="elliptical",
        bar=SimpleNamespace(total=0),
        start=lambda problems: lambda count, places: [draw(problems[place], count) for place in places],
        advice=lambda count: "Try again.",
    )


def test_each_problem_samples_on_for_as_long_as_it_needs():
    runs = dict(SampleOn(source()).run([Toy(stickiness=25), Toy(), Toy(gap=1)]))
    sticky, easy, split = (runs[place].sites["x"].shape[1] for place in range(3))
    assert easy == 500 < split == 1000 < sticky
    assert [bool(runs[place].doubts) for place in range(3)] == [False, False, True]


def test_a_given_number_of_draws_is_kept():
    ((_, run),) = SampleOn(source(num_samples=100)).run([Toy(stickiness=25)])
    assert run.sites["x"].shape == (4, 100, 1)
    assert "Try again" in str(run.doubts[0])


def test_only_hopeless_problems_start_again():
    backend = Restart(SampleOn(source(), 4000), SampleOn(source(mixes=True, num_samples=600)))
    runs = dict(backend.run([Toy(), Toy(gap=3), Toy()]))
    assert [runs[place].sites["x"].shape[1] for place in range(3)] == [500, 600, 500]
    assert not any(run.doubts for run in runs.values())
