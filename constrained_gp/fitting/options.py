"""The options that `fit` and its kin share. Each class adds to the one before."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from constrained_gp.data import checks
from constrained_gp.data.columns import ColumnLike, Place
from constrained_gp.fitting.known_points import Points
from constrained_gp.inference.runtime import isolation
from constrained_gp.models.families import Family
from constrained_gp.models.limits import Bounds
from constrained_gp.models.priors import Prior
from constrained_gp.models.sites import Hyperparameter

Function = TypeVar("Function", bound=Callable)


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """For every kind of fit.

    Args:
        num_chains: Chains, which run on all cores.
        num_warmup: Iterations discarded from each chain.
        num_samples: Draws kept from each chain. By default sampling goes on until the chains agree.
        seed: The same seed gives the same result.
        progress_bar: Whether to show one.
        devices: JAX devices to split the chains over. By default a GPU is used only where it is faster.
    """

    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int | None = None
    seed: int = 0
    progress_bar: bool = True
    devices: Sequence[jax.Device] | None = None

    def __post_init__(self) -> None:
        isolation.check_not_forked()
        devices = self.devices if isinstance(self.devices, Sequence) else ()
        if self.devices is not None and not (devices and all(isinstance(d, jax.Device) for d in devices)):
            raise ValueError(f"devices must be a list such as jax.devices(), got {self.devices!r}.")
        checks.check_count("num_chains", self.num_chains, 1, 1024)
        checks.check_count("seed", self.seed, 0, 2**64 - 1)
        for name, value, low in (("num_warmup", self.num_warmup, 0), ("num_samples", self.num_samples, 1)):
            if value is not None:
                checks.check_count(name, value, low, 10**6)

    @property
    def seeds(self) -> np.ndarray:
        """One for each chain."""
        return np.random.SeedSequence(self.seed).generate_state(2 * self.num_chains).reshape(-1, 2)


@dataclass(frozen=True, kw_only=True)
class RegressionOptions(SamplingOptions):
    """For `fit`, `fit_many` and `fit_formula`.

    Args:
        prior: "threshold", "truncated_normal", "global_shrinkage", "global_local" or a `Prior`.
        family: "gaussian", "student_t", "symmetric", "bernoulli", "binomial", "poisson",
            "negative_binomial", "gamma" or a `Family`.
        link: The scale on which the prior is smooth: the family's own "logit" or "log"; "hazard", where a
            straight line is the one-hit model; or "learnt", the default for a monotone curve, which learns it
            if x has at most 12 values, and otherwise takes the family's own.
        noise: "varying" lets the size of the noise change smoothly with x. It is the default for the first
            three families, but for the published priors; "constant" is the default otherwise.
            "autocorrelated" is varying noise that is AR(1) along x. Gaussian fits turn to it by default
            if their residuals are dependent.
        bounds: (low, high) for the curve, on the response's scale, with None for an open side.
        through: A point (x, y) that every draw passes through, or a list of them.
        weights: Precision weights: a row's variance is in proportion to 1 / weight. Zero drops the row.
        trials: For the binomial family, where y counts successes.
        exposure: For Poisson and negative binomial counts. The curve is then a rate per unit of it.
        sd: With `n`, y holds means, and this their readings' standard deviations.
        n: The number of readings behind each mean.
        se: Standard errors of y. With `n` they stand for `sd`; alone, they are taken as known.
        censored: "left", "right" or "none" for each row. Where a reading is censored, y holds its limit.
        num_knots: How many knots to place on the domain.
        sampler: "elliptical", the kernel; "thorough", its slower form for very precise data; or "nuts". By
            default most single curves need no chain, unless `num_warmup` or `num_samples` is given,
            a surface takes short trees of NUTS, and any other takes "elliptical".
            All give the same posterior.
    """

    prior: Prior | str = "threshold"
    family: Family | str = "gaussian"
    link: str | None = None
    noise: str | None = None
    bounds: Bounds | None = None
    through: Points | None = None
    weights: ColumnLike | None = None
    trials: ColumnLike | None = None
    exposure: ColumnLike | None = None
    sd: ColumnLike | None = None
    n: ColumnLike | None = None
    se: ColumnLike | None = None
    censored: ColumnLike | None = None
    num_knots: int | None = None
    sampler: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampler is not None:
            checks.check_choice("sampler", self.sampler, ("elliptical", "thorough", "nuts"))

    @property
    def asks_for_chains(self) -> bool:
        return (self.sampler, self.num_warmup, self.num_samples) != (None, None, None)

    @property
    def details(self) -> dict[str, ColumnLike | None]:
        """The options that may have a value for each row."""
        names = ("weights", "trials", "exposure", "sd", "se", "n", "censored")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class CurveOptions(RegressionOptions):
    """For `fit` and `fit_many`.

    Args:
        domain: The two ends of the curve. The default is the range of x and of `through`.
        knots: Your own increasing knots, from one end of the domain to the other.
        nu: The Matérn smoothness: a number (fixed) or a NumPyro distribution (learnt).
        length_scale: The Matérn length scale, likewise, as a fraction of the knots' span.
    """

    domain: tuple[Place, Place] | None = None
    knots: ColumnLike | None = None
    nu: Hyperparameter | None = None
    length_scale: Hyperparameter | None = None


def takes(options: type) -> Callable[[Function], Function]:
    """Spell out a function's ``**options`` in its signature and docstring, for `help` and for notebooks."""

    def spell_out(function: Any) -> Any:
        signature, shared = inspect.signature(function), inspect.signature(options).parameters.values()
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *shared])
        texts = (inspect.getdoc(each) or "" for each in (function, *options.__mro__[:-1]))
        function.__doc__ = "\n\n".join(texts)
        return function

    return spell_out
