import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from constrained_gp._xla import options, staging
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.inference import EllipticalSlice

MATRIX = np.random.default_rng(0).normal(size=(12, 12)) / 6
BODIES = {
    "product": lambda x: jnp.tanh(MATRIX @ x + 1),
    "indexing": lambda x: lax.dynamic_update_index_in_dim(x, x.sum() / 9, jnp.argmax(x), 0),
    "scatter": lambda x: jax.grad(lambda v: jnp.sum(jnp.sin(v[np.array([0, 0, 5, 7])])))(x),
    "factorisation": lambda x: jnp.linalg.cholesky(MATRIX @ MATRIX.T + jnp.diag(1 + x**2))[:, 0],
}


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_fusing_changes_no_result(name, batched):
    def loop(x):
        return lax.fori_loop(0, 5, lambda _, x: BODIES[name](x), x)

    def fused(x):
        return staging.fuse(lambda: loop(x))

    x = jnp.linspace(-1, 1, 24).reshape(2, 12)
    wrap, x = (jax.vmap, x) if batched else (lambda function: function, x[0])
    np.testing.assert_allclose(jax.jit(wrap(fused))(x), jax.jit(wrap(loop))(x), atol=1e-6)


@pytest.mark.skipif(not options.IS_TESTED_JAX, reason="the hint is not given")
@pytest.mark.parametrize(("name", "is_fused"), [("product", True), ("factorisation", False)])
def test_xla_keeps_a_fused_loop_as_one_call(name, is_fused, on_cpu):
    def loop(x):
        return staging.fuse(lambda: lax.fori_loop(0, 5, lambda _, x: BODIES[name](x), x))

    entry = jax.jit(loop).lower(jnp.ones(12)).compile().as_text().partition("ENTRY")[2]
    assert ("xla_cpu_small_call" in entry, " while(" in entry) == (is_fused, not is_fused)


@pytest.mark.skipif(not options.IS_TESTED_JAX, reason="the hint is not given")
def test_the_default_fit_fuses_every_loop_but_the_walk(monkeypatch, x64, on_cpu):
    """The walk of the hyperparameters factorises a matrix at each step."""
    verdicts, fuse = {}, staging.fuse

    def watched(loop):
        equations = staging._nested(jax.make_jaxpr(loop)().jaxpr)
        verdicts[loop.__qualname__.partition(".<")[0]] = all(map(staging._is_fusible, equations))
        return fuse(loop)

    monkeypatch.setattr(staging, "fuse", watched)
    problem = pose(np.arange(9), np.arange(9), "monotone", CurveOptions()).problem
    kernel, arguments = EllipticalSlice(problem.model), ((problem.data,), {})
    state = jax.eval_shape(lambda key: kernel.init(key, 9, None, *arguments), jax.random.key(0))
    jax.eval_shape(lambda state: kernel.sample(state, *arguments), state)
    assert {name for name, is_fused in verdicts.items() if not is_fused} == {"random_walk"}
    assert {"hamiltonian", "window_ellipses", "ThresholdBlock.release"} < verdicts.keys()


def test_fusing_survives_constant_empty_and_unread_inputs():
    def run(x, empty, unread):
        constant = jnp.full(12, 0.5)
        return staging.fuse(
            lambda: lax.fori_loop(0, 3, lambda _, v: v * constant + empty.sum() + unread[:0].sum(), x)
        )

    np.testing.assert_allclose(jax.jit(run)(jnp.ones(12), jnp.zeros(0), jnp.ones(3)), 0.125)


def test_hoisting_leaves_only_what_depends_on_the_argument():
    matrix = jnp.asarray(MATRIX @ MATRIX.T + np.eye(12))

    def function(x):
        return jnp.exp(jnp.linalg.cholesky(matrix) @ x) + jnp.exp(jnp.linalg.cholesky(matrix) @ x)

    x = jnp.linspace(0, 1, 12)
    rest = staging.hoist(function, x)
    np.testing.assert_allclose(rest(x), function(x), rtol=1e-6)
    assert [equation.primitive.name for equation in jax.make_jaxpr(rest)(x).eqns] == [
        "optimization_barrier",
        "dot_general",
        "exp",
        "add",
    ]


@pytest.mark.parametrize("shape", [(1, 4095), (1, 4096), (64, 64), (3, 5000)])
@pytest.mark.parametrize("total", [jnp.sum, jnp.max, lambda a: a[0] @ a[0], lambda a: (a @ a[0]).sum()])
def test_loops_with_long_sums_compile(shape, total):
    def loop(array):
        return jax.lax.fori_loop(0, 3, lambda _, value: jnp.log(total(jnp.exp(array * value))), 0.1)

    array = jnp.full(shape, 0.1)
    assert jax.jit(lambda array: staging.fuse(lambda: loop(array)))(array) == pytest.approx(
        float(loop(array)), rel=1e-4
    )


@pytest.mark.slow
def test_all_of_that_holds_under_the_defaults_of_xla():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": ""}, check=True)
