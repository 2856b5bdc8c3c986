"""The priors by name. A prior turns NumPyro sites into non-negative coefficients."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from constrained_gp import checks
from constrained_gp.models import published_priors, threshold_prior
from constrained_gp.models.sites import Hyperparameter, Request, Sites


class Prior(NamedTuple):
    coef: Callable[[Sites, Request, Hyperparameter | None, Hyperparameter | None], Array]
    can_be_signed: bool
    # (draws of one of the field's `edges`, steps outwards, generator, signed) -> draws of `coef` there
    carry_on: Callable[[np.ndarray, np.ndarray, np.random.Generator, bool], np.ndarray]
    num_knots: int  # the default


def _published(global_scale: bool, local_scales: bool) -> Prior:
    coef = functools.partial(published_priors.published, global_scale=global_scale, local_scales=local_scales)
    carry_on = functools.partial(published_priors.carry_on, local_scales=local_scales)
    return Prior(coef, False, carry_on, published_priors.NUM_KNOTS)


PRIORS = {
    "threshold": Prior(
        threshold_prior.threshold,
        True,
        threshold_prior.carry_on,
        threshold_prior.NUM_KNOTS,
    ),
    "truncated_normal": _published(global_scale=False, local_scales=False),
    "global_shrinkage": _published(global_scale=True, local_scales=False),
    "global_local": _published(global_scale=True, local_scales=True),
}


def count_knots(prior: str, num_knots: int | None, detail: float = 1.0) -> int:
    """Return the number asked for, or else `detail` times the prior's default."""
    count = round(PRIORS[prior].num_knots * detail) if num_knots is None else num_knots
    return checks.check_count("num_knots", count, 2, checks.MAX_KNOTS)
