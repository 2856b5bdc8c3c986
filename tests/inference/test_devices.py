"""Sharding over devices and processes."""

import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import briefly
from monte_carlo import assert_agree, from_chains

import constrained_gp as cgp

pytestmark = pytest.mark.slow

DATA = """
import sys, warnings
import jax, numpy as np
import constrained_gp as cgp
x = np.tile(np.linspace(0, 1, 30), 3)
group = np.repeat([0, 1, 2], 30)
y = group + x**2 + 0.2 * np.random.default_rng(0).normal(size=90)
options = {"num_knots": 9, "num_chains": 3, "num_warmup": 200, "num_samples": 4000, "progress_bar": False}
"""
PROCESS = """
address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
cgp.fit_many(x, y, group, devices=jax.devices(), **options).save(sys.argv[3])
options = {"num_knots": 9, "progress_bar": False}
cgp.fit_many(x, y, group, devices=jax.devices(), **options).save(sys.argv[3] + ".weighed")
"""


@pytest.fixture(scope="module")
def study():
    names = {}
    exec(DATA, names)
    return [names[key] for key in ("x", "y", "group")], names["options"]


def assert_same_posteriors(found, study):
    expected = briefly(cgp.fit_many, *study[0], **study[1])
    for label, fit in expected.items():
        assert_agree(*(from_chains(each.draws([0, 0.5, 1])) for each in (found[label], fit)))


def test_groups_shard_over_two_devices(study):
    assert len(jax.devices("cpu")) == 2
    assert_same_posteriors(briefly(cgp.fit_many, *study[0], devices=jax.devices("cpu"), **study[1]), study)


def test_groups_shard_over_two_processes(study, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = (
        [sys.executable, "-c", DATA + PROCESS, address, str(rank), tmp_path / f"{rank}.nc"] for rank in (0, 1)
    )
    processes = list(map(subprocess.Popen, commands))
    try:
        assert [process.wait(400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for kind in ("nc", "nc.weighed"):
        first, second = (cgp.load(tmp_path / f"{rank}.{kind}") for rank in (0, 1))
        assert first.table("crossing", 0.5).equals(second.table("crossing", 0.5))
        assert_same_posteriors(first, study)
    assert first.summary()["r_hat"].isna().all()


def test_sparse_chains_shard_too():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(50, 10))
    found = cgp.fit_sparse(
        design, 2 * design[:, 4] + rng.normal(size=50), devices=jax.devices("cpu"), progress_bar=False
    )
    assert found.models()["columns"][0] == (4,)
