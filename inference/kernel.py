"""The elliptical-slice chain as a NumPyro kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import find_valid_initial_params
from numpyro.util import is_prng_key

from constrained_gp._xla import hoist, is_traced, jit_across_data
from constrained_gp._xla.hardware import full_precision
from constrained_gp.inference import chain
from constrained_gp.inference.blocks import blocks_for
from constrained_gp.inference.chain import Adaptation, ChainState
from constrained_gp.inference.program import Layout, Position, Program, site_values, survey, to_direct
from constrained_gp.inference.start import scattered_start
from constrained_gp.inference.target import Target

_FIELDS = "_fields"


class EllipticalSlice(MCMCKernel):
    """An exact sampler for NumPyro programs that contain shaped curves.

    Warm-up learns a Gaussian that is close to the posterior. The chain then slices along its
    ellipses, runs Hamiltonian trajectories on the same ellipses, and adds moves that suit each
    curve's prior. The program may have any other continuous sites, and any differentiable likelihood.
    The manual's page on the kernel gives the equations.

    Args:
        model: A program from `constrained_gp.models`, or your own that calls `models.function`.
        init_strategy: One of NumPyro's, such as `init_to_median`. By default each chain climbs to a mode.
        relaxation: Leave it out for the exact posterior. A number `eta` gives the approximate scheme
            of the mass-shifting paper, with ``sigmoid(eta * theta)`` in place of the orthant.
        thorough: For very precise data, or few rows. Trajectories may be longer, and a second one
            takes the hyperparameters along. An iteration costs up to five times as much.

    Example::

        mcmc = numpyro.infer.MCMC(EllipticalSlice(models.global_local), num_warmup=500, num_samples=1000)
        mcmc.run(jax.random.key(0), x, y)
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(
        self,
        model: Callable,
        *,
        init_strategy: Callable | None = None,
        relaxation: float | None = None,
        thorough: bool = False,
    ) -> None:
        if relaxation is not None and not 0 < relaxation < math.inf:
            raise ValueError(f"relaxation must be a positive, finite number, got {relaxation!r}.")
        self.model, self._init_strategy = model, init_strategy
        self._relaxation, self._thorough = relaxation, thorough
        self._last_run: _Run | None = None
        self._executables: dict = {}

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Position | None,
        model_args: tuple,
        model_kwargs: dict,
    ) -> ChainState:
        """Start near a mode, or at `init_params`, which are unconstrained as for NUTS."""
        run = self._run(model_args, model_kwargs)
        if init_params is not None and init_params.keys() != run.layout.shapes.keys():
            raise ValueError(
                f"init_params must give the sites {sorted(run.layout.shapes)}, got {sorted(init_params)}."
            )
        state, found = run.start(rng_key, np.int32(num_warmup), init_params)
        if not (is_traced(found) or np.all(found)):
            raise RuntimeError(
                "Cannot find a starting point where the program's density is finite. "
                "Check the data for NaN and for values outside the likelihood's support."
            )
        return state

    def sample(
        self, state: ChainState, model_args: tuple, model_kwargs: dict, stretch: Any = 1
    ) -> ChainState:
        """Take one iteration, whose trajectory may have `stretch` times the usual steps."""
        run = self._run(model_args, model_kwargs)

        def step(state: ChainState) -> ChainState:
            with jax.default_matmul_precision(full_precision()):
                target, state = run.target(), state._replace(z=_position(state.z))
                # Several moves ask for the same factorisations, which this merges.
                state = hoist(lambda state: chain.step(target, state, self._thorough, stretch), state)(state)
            return state._replace(z=_shown(run.layout, state.z))

        if state.i.ndim == 0:
            return step(state)
        # Chains share their clock. Batching it would relearn the coordinates at every step.
        axes = ChainState(None, *[0] * 7, Adaptation(None, 0, 0, 0, 0), 0)  # type: ignore[arg-type, call-arg]
        adaptation = state.adapt_state._replace(num_warmup=state.adapt_state.num_warmup[0])
        return jax.vmap(step, (axes,))(state._replace(i=state.i[0], adapt_state=adaptation))

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable[[Position], dict[str, Array]]:
        """Return the function from a state's `z` to the values of all sites."""
        return self._run(model_args, model_kwargs).site_values

    def get_diagnostics_str(self, state: ChainState) -> str:
        size, chance = state.adapt_state.step_size, state.mean_accept_prob
        return f"{state.num_steps} steps of size {size:.2e}. acc. prob={chance:.2f}"

    def __getstate__(self) -> dict:
        return self.__dict__ | {"_last_run": None, "_executables": {}}

    def _run(self, args: tuple, kwargs: dict) -> "_Run":
        # Throughout a run, NumPyro passes the same two objects.
        if self._last_run and self._last_run.args is args and self._last_run.kwargs is kwargs:
            return self._last_run
        run = _Run(self, args, kwargs)
        if not any(map(is_traced, jax.tree.leaves((args, kwargs)))):
            self._last_run = run
        return run


class _Run:
    """A kernel's program with its arguments bound."""

    def __init__(self, kernel: EllipticalSlice, args: tuple, kwargs: dict) -> None:
        self.args, self.kwargs, self._init_strategy = args, kwargs, kernel._init_strategy
        self._model = model = functools.partial(kernel.model, *args, **(kwargs or {}))
        self.layout = survey(model)
        self._blocks = blocks_for(self.layout, kernel._relaxation)
        self._direct = [block.prefix + role for block in self._blocks for role in block.direct]
        self.start = jit_across_data(self._start, kernel._executables)
        self.site_values = jit_across_data(
            lambda z: site_values(model, self._direct, _position(z)), kernel._executables
        )

    def target(self) -> Target:
        return Target(Program(self._model, self.layout, self._direct), self._blocks)

    def _start(self, key: Array, num_warmup: Array, given: Position | None) -> tuple[ChainState, Array]:
        if not is_prng_key(key):
            return jax.vmap(self._start, (0, None, 0))(key, num_warmup, given)
        (start_key, key), program = jax.random.split(key), Program(self._model, self.layout)
        if given is not None:
            position, found = given, jnp.isfinite(program.log_density(given))
        elif self._init_strategy is not None:
            (position, _, _), found = find_valid_initial_params(
                start_key,
                self._model,
                init_strategy=self._init_strategy,
                prototype_params=self.layout.zeros(),
            )
        else:
            position, found = scattered_start(start_key, program)
        position = jax.tree.map(
            lambda value: jnp.asarray(value, float), to_direct(self._model, self._direct, position)
        )
        state = chain.first_state(key, Target(program, self._blocks), position, num_warmup)
        return state._replace(z=_shown(self.layout, position)), found


def _shown(layout: Layout, position: Position) -> dict:
    """NumPyro's summary shows the sites that are keys of `z`. So those are curves, and not fields."""
    hidden = {name: position[name] for name in layout.vectors}
    shown = {name: value for name, value in position.items() if name not in hidden}
    return shown | dict.fromkeys(layout.control_points) | {_FIELDS: hidden}


def _position(z: dict) -> Position:
    return {name: value for name, value in z.items() if value is not None and name != _FIELDS} | z[_FIELDS]
