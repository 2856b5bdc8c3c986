"""The kernel beside NUTS, on the three programs of the manual.

examples  Compilation, and the least effective draws per CPU second.
plates    Compilation for 2 curves and for 100.
"""

import contextlib
import functools
import io
import re
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from common import arguments, cpu_seconds, describe_machine, show
from numpyro.infer import MCMC, NUTS

from constrained_gp import models
from constrained_gp.inference import EllipticalSlice
from constrained_gp.inference.diagnostics import ess_and_r_hat

KERNELS = {"kernel": EllipticalSlice, "NUTS": NUTS}
EXAMPLES = ["marketing_mix", "item_response", "survival"]


def example(name: str) -> tuple[Callable, tuple]:
    """Return a program and its data, from the manual."""
    page = (Path(__file__).parents[1] / "docs" / "examples.md").read_text("utf-8")
    names: dict = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL)[: 2 * EXAMPLES.index(name) + 1 : 2]:
        exec(block, names)
    return names[name], names["data"]


def measure(
    kernel: Callable, program: Callable, data: tuple, num_chains: int, length: int
) -> dict[str, float]:
    """Run `length` iterations of warm-up and as many draws, in float32. Later chains compile nothing."""
    # With its progress bar off, NumPyro would compile each run again.
    mcmc = MCMC(kernel(program), num_warmup=length, num_samples=length)
    seconds, chains, diverging = [], [], []
    for seed in range(num_chains):
        start = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            mcmc.run(jax.random.key(seed), *data)
        chains.append(jax.block_until_ready(mcmc.get_samples()))
        seconds.append(time.process_time() - start)
        diverging.append(np.mean(mcmc.get_extra_fields()["diverging"]))
    row = {"seconds a chain": np.mean(seconds[1:]), "diverging": np.mean(diverging)}
    curves = next(name for name in chains[0] if name.endswith("control_points") and "common" not in name)
    for label, name in {"curves": curves, "abilities": "ability"}.items():
        if name in chains[0]:
            ess, r_hat = ess_and_r_hat(np.stack([each[name].reshape(length, -1) for each in chains]))
            row |= {
                f"{label} ESS/s": np.nanmin(ess) / num_chains / row["seconds a chain"],
                f"{label} R-hat": np.nanmax(r_hat),
            }
    return row


def compilation(kernel: Callable, program: Callable, data: tuple) -> float:
    """The CPU seconds of a run of ten iterations, from empty caches."""
    jax.clear_caches()
    mcmc = MCMC(kernel(program), num_warmup=5, num_samples=5, progress_bar=False)
    return cpu_seconds(lambda: mcmc.run(jax.random.key(0), *data) or mcmc.get_samples())[1]


def examples(names: list[str], num_chains: int) -> None:
    for name in names:
        program, data = example(name)
        rows = {
            label: {"compilation": compilation(kernel, program, data)}
            | measure(kernel, program, data, num_chains, 500)
            for label, kernel in KERNELS.items()
        }
        table = pd.DataFrame(rows)
        show(name, table.assign(ratio=table["kernel"] / table["NUTS"]), 3)


def plates() -> None:
    def program(x: np.ndarray, y: np.ndarray, pool: bool) -> None:
        with numpyro.plate("group", y.shape[1]):
            f = models.function("f", pool=pool)
        numpyro.sample("y", dist.Normal(f(x), numpyro.sample("sigma", dist.HalfNormal())), obs=y)

    x, rows = np.linspace(0, 1, 20)[:, None], {}
    for pool in (False, True):
        for size in (2, 100):
            y = x ** np.linspace(0.5, 2, size) + np.random.default_rng(0).normal(0, 0.1, (20, size))
            own = functools.partial(program, pool=pool)
            rows[pool, size] = {label: compilation(kernel, own, (x, y)) for label, kernel in KERNELS.items()}
    show("CPU seconds of compilation", pd.DataFrame(rows).T.rename_axis(["pool", "curves"]), 1)


if __name__ == "__main__":
    parser = arguments(__doc__, ["examples", "plates"])
    parser.add_argument("--examples", nargs="+", choices=EXAMPLES, default=EXAMPLES)
    parser.add_argument("--chains", type=int, default=4)
    chosen = parser.parse_args()
    describe_machine()
    if "examples" in chosen.only:
        examples(chosen.examples, chosen.chains)
    if "plates" in chosen.only:
        plates()
