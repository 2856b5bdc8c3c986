from unittest import mock

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from constrained_gp import models
from constrained_gp._xla import hardware
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.inference import EllipticalSlice
from constrained_gp.inference.runtime.samplers import CHUNK, Clock, Method

X = np.linspace(0, 1, 20)


def assert_lowers_for_cuda(chain, *arguments):
    text = jax.export.export(jax.jit(chain), platforms=["cuda"])(*arguments).mlir_module()
    assert "stablehlo.while" in text
    for host_only in ("callback", "infeed", "outfeed", "lapack", "xla_cpu_small_call"):
        assert host_only not in text


@pytest.mark.parametrize("prior", ["threshold", "global_shrinkage", "global_local"])
def test_the_whole_sampler_of_fit_lowers_for_cuda(prior, x64):
    problem = pose(X, X, "increasing", CurveOptions(prior=prior, num_knots=9)).problem
    sampler = Method(problem.model).build()

    def chain(seed, data):
        return sampler.advance(sampler.start(seed, data), Clock(0, 50), CHUNK, data)[1]

    with mock.patch.object(hardware, "default_device", lambda: mock.Mock(platform="gpu")):
        assert_lowers_for_cuda(chain, np.zeros(2, np.uint32), problem.data)


@pytest.mark.slow
def test_plates_pooling_and_latent_inputs_lower_for_cuda():
    def model(y):
        x = X[:, None] + numpyro.sample("offset", dist.Normal(0, 0.1))
        with numpyro.plate("member", 17):
            f, g = (models.function(name, num_knots=5, pool=name == "g") for name in "fg")
        numpyro.sample("y", dist.Normal(f(x) + g.integral(x)), obs=y[:, None])

    def chain(y):
        kernel = EllipticalSlice(model)
        return kernel.sample(kernel.init(jax.random.key(0), 50, None, (y,), {}), (y,), {}).z

    with mock.patch.object(hardware, "default_device", lambda: mock.Mock(platform="gpu")):
        assert_lowers_for_cuda(chain, X)


def test_the_relaxed_kernel_lowers_for_cuda():
    kernel = EllipticalSlice(models.global_local, relaxation=50)

    def chain(y):
        arguments = ((X, y), {"num_knots": 9})
        state = kernel.init(jax.random.key(0), 50, None, *arguments)
        return jax.lax.fori_loop(0, 100, lambda _, state: kernel.sample(state, *arguments), state).z

    assert_lowers_for_cuda(chain, X)
