"""A fit gives the same answer whatever its machine, its cache, its caller's handlers, threads and forks."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import constrained_gp as cgp
from constrained_gp._xla import caching, hardware, options
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.inference.runtime import compiling, isolation, runner
from constrained_gp.inference.runtime.samplers import Sampler
from constrained_gp.results import shelf

ROOT = Path(__file__).parents[2]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
quiet_fork = pytest.mark.filterwarnings("ignore:.*fork")


class Tiny(NamedTuple):
    """A sampler that compiles at once. Its every draw is the log density of a NumPyro program."""

    scale: float = 1.0

    def build(self):
        def step(state, clock, data):
            program = lambda: numpyro.sample("y", dist.Normal(0, self.scale), obs=data)  # noqa: E731
            return log_density(program, (), {}, {})[0]

        return Sampler(lambda key, data: jnp.zeros(()), step, lambda state: state, lambda x, _: {"x": x})


def run_afresh(scale=1.0):
    """Run it as a new process would, with nothing in memory."""
    with mock.patch.object(compiling, "_load_or_compile", compiling._load_or_compile.__wrapped__):
        chains = runner.start_chains(Tiny(scale), [np.array(2.0)], np.zeros((1, 2), np.uint32), 0)
    assert chains.run(1, lambda _: None, [0])[0]["x"] == pytest.approx(stats.norm(0, scale).logpdf(2))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "handler",
    [
        handlers.scale(scale=0.25),
        handlers.mask(mask=False),
        handlers.condition(data={"y": 9.0}),
        numpyro.plate("study", 3),
    ],
    ids=lambda handler: type(handler).__name__,
)
def test_a_callers_handlers_reach_neither_the_program_nor_the_cache(handler, cache):
    with handlers.trace() as seen, handler:
        run_afresh()
    assert "y" not in seen
    run_afresh()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda old: old[: len(old) // 2], lambda old: old[:-99] + b"?" + old[-98:]],
    ids=["empty", "truncated", "altered"],
)
def test_a_damaged_cache_is_replaced(damage, cache):
    run_afresh()
    (path,) = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    run_afresh()
    with mock.patch.object(compiling, "_compile", side_effect=AssertionError):
        run_afresh()


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file, where the folder should be")
    run_afresh()


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    run_afresh(1.0)
    (first,) = cache.iterdir()
    monkeypatch.setattr(caching, "MAX_BYTES", 2.5 * first.stat().st_size)
    for scale in (2.0, 1.0, 3.0):
        # A file system's clock is too coarse to order these runs, so a minute passes before each.
        for path in cache.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 60))
        run_afresh(scale)
    assert len(list(cache.iterdir())) == 2
    assert first.exists()


def test_the_cache_keeps_apart_all_that_determines_the_code(cache):
    run_afresh()
    with jax.threefry_partitionable(False):
        run_afresh()
    assert len(list(cache.iterdir())) == 2
    with options.configured(jax_enable_compilation_cache=False):
        run_afresh(2.0)
    assert len(list(cache.iterdir())) == 2

    def is_kept(**given):
        problem = pose([1, 2, 3], [1, 2, 3], "increasing", CurveOptions(**given)).problem
        return caching.is_own_data(problem.method("elliptical", 200))

    class Mine(cgp.models.priors.Threshold):
        pass

    assert is_kept(length_scale=0.3)
    assert not is_kept(length_scale=dist.Uniform(0.1, 1))
    assert not is_kept(prior=Mine())


def test_chains_run_on_the_cpu_where_the_default_backend_is_cuda(cache):
    def default_device():
        return jax.config.values["jax_default_device"] or mock.Mock(platform="gpu")

    with (
        mock.patch.object(hardware, "default_device", default_device),
        mock.patch("jax._src.export._export.default_export_platform", return_value="cuda"),
        mock.patch("jax.default_backend", return_value="gpu"),
    ):
        assert not hardware.on_cpu()
        run_afresh()
    run_afresh()


FIT = """
import sys
from unittest import mock
import jax, numpyro
import constrained_gp as cgp
from constrained_gp._xla import hardware
from constrained_gp.inference import chain

dose = [0, 0, 1, 1, 2, 2, 4, 4, 6, 6, 8, 8, 12, 12, 16, 16]
growth = [9.6, 10.3, 10.1, 9.5, 9.9, 9.2, 8.3, 7.4, 4.9, 5.6, 3.3, 2.6, 1.2, 1.9, 1.5, 0.8]
if sys.argv[1] == "hostile":
    hardware.default_device = lambda: jax.config.values["jax_default_device"] or mock.Mock(platform="gpu")
    mock.patch("jax._src.export._export.default_export_platform", return_value="cuda").start()
    numpyro.handlers.scale(scale=0.25).__enter__()
with mock.patch.object(chain, "step", wraps=chain.step) as step:
    samplers = ("elliptical", None)
    fits = (cgp.fit(dose, growth, "decreasing", sampler=own, progress_bar=False) for own in samplers)
    first, second = (fit.effective_dose() for fit in fits)
print(step.call_count, first.median, *first.interval(), second.median, *second.interval())
"""


@pytest.mark.slow
def test_a_fit_under_cuda_and_a_handler_is_right_and_so_is_a_later_process(tmp_path):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", FIT, role], env=environment, text=True).split()
        for role in ("hostile", "plain")
    )
    np.testing.assert_allclose(np.array(first[1:], float), [5.76, 5.17, 6.35] * 2, atol=0.15)
    assert first[1:] == second[1:]
    assert int(first[0]) > int(second[0]) == 0, "only the first process should trace"


def test_overlapping_threads_restore_the_callers_blas_threads():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    inside, leave = threading.Event(), threading.Event()

    def other():
        with isolation.single_threaded():
            inside.set()
            leave.wait()

    with threadpool_limits(2, "blas"):
        before, thread = counts(), threading.Thread(target=other)
        with isolation.single_threaded():
            thread.start()
            inside.wait()
            during = counts()
        leave.set()
        thread.join()
        assert (during, counts()) == ({1}, before)


def in_forks(function, count):
    """Return what `function(number)` gives in each of some forked children."""
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    children = [
        context.Process(target=lambda number=number: answers.put(function(number)), daemon=True)
        for number in range(count)
    ]
    for child in children:
        child.start()
    return [answers.get(timeout=60) for _ in children]


@needs_fork
@quiet_fork
def test_a_forked_child_is_told_to_use_spawn():
    run_afresh()
    x = np.arange(9.0)
    calls = [
        lambda: cgp.fit(x, x),
        lambda: cgp.fit_many(x, x, x > 4),
        lambda: cgp.fit_formula("y ~ increasing(x)", {"x": x, "y": x}),
        lambda: cgp.fit_sparse(x[:, None], x),
    ]

    def attempt(number):
        with pytest.raises(RuntimeError) as caught:
            calls[number]()
        return str(caught.value)

    assert all("'spawn'" in message for message in in_forks(attempt, 4))


@needs_fork
@quiet_fork
def test_forked_workers_each_read_their_own_group_from_disk(monkeypatch):
    monkeypatch.setattr(shelf, "_IN_MEMORY", 1)
    many = cgp.load(ROOT / "tests" / "saved" / "v1_many.nc")
    expected = {label: fit.draws(fit.knots).sum() for label, fit in many.items()}

    def read(number):
        label = list(many)[number % len(many)]
        return all((fit := many[label]).draws(fit.knots).sum() == expected[label] for _ in range(300))

    assert in_forks(read, 4) == [True] * 4


def test_a_clone_without_symlinks_imports(tmp_path):
    for name in ("constrained_gp", "models", "inference"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for name in ("models", "inference"):
        (tmp_path / "constrained_gp" / name).unlink()
        (tmp_path / "constrained_gp" / name).write_text(f"../{name}")
    code = "import constrained_gp as cgp; print(cgp.models.__file__)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert Path(found.strip()).is_relative_to(tmp_path.resolve())
