"""JAX's settings, and the compiler's."""

import contextlib
from collections.abc import Iterator

import jax

# Hints are experimental, and XLA refuses options that it does not know.
IS_TESTED_JAX = jax.__version_info__[:2] in ((0, 10), (0, 11), (0, 12))
# Wide vectors for a faster step, and fewer passes for a faster compilation.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,
    "xla_llvm_disable_expensive_passes": True,
} | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})
# For long loops over arrays: threads cost more than they save there, and the newer emitters vectorise better.
ARRAY_OPTIONS = CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
if jax.__version_info__ < (0, 11):
    ARRAY_OPTIONS |= {
        "xla_cpu_use_fusion_emitters": True,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
    }
# JAX 0.11 crashes in its default partitioner on these programs, and still has the older one.
MESH_SETTINGS = {"jax_use_shardy_partitioner": False} if jax.__version_info__[:2] == (0, 11) else {}


def settings() -> str:
    """JAX's settings in this thread that may change what is compiled."""
    ignored = ("cache", "x64", "default_device")  # a fit chooses its own precision and device
    items = sorted(jax.config.values.items())
    return repr([item for item in items if not any(word in item[0] for word in ignored)])


@contextlib.contextmanager
def configured(**changes: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in changes.items():
            stack.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        yield
