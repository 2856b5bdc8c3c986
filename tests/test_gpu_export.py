import jax
import numpy as np
import pytest

from constrained_gp import models
from constrained_gp.inference import EllipticalSlice, runner
from constrained_gp.models.families import FAMILIES
from constrained_gp.models.regression import Regression

X = np.linspace(0, 1, 20)


def assert_lowers_for_cuda(chain, *arguments):
    text = jax.export.export(jax.jit(chain), platforms=["cuda"])(*arguments).mlir_module()
    assert "stablehlo.while" in text
    for host_only in ("callback", "infeed", "outfeed", "lapack", "xla_cpu_small_call"):
        assert host_only not in text


@pytest.mark.parametrize("prior", ["threshold", "global_shrinkage", "global_local"])
def test_the_whole_sampler_of_fit_lowers_for_cuda(prior, x64):
    model = Regression("increasing", prior, FAMILIES["gaussian"], None, None, varying_noise=True)
    sampler = runner.sampler_for(model, "elliptical", num_warmup=50)

    def chain(seed, data):
        return sampler.advance(sampler.init(seed, data), runner.CHUNK, data)[1]

    assert_lowers_for_cuda(chain, np.zeros(2, np.uint32), model.prepare(X, X, np.linspace(0, 1, 9)))


def test_the_relaxed_kernel_lowers_for_cuda():
    kernel = EllipticalSlice(models.global_local, relaxation=50)

    def chain(y):
        arguments = ((X, y), {"num_knots": 9})
        state = kernel.init(jax.random.key(0), 50, None, *arguments)
        return jax.lax.fori_loop(0, 100, lambda _, state: kernel.sample(state, *arguments), state).z

    assert_lowers_for_cuda(chain, X)
