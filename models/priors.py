"""The priors by name. A prior turns NumPyro sites into non-negative coefficients."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from constrained_gp.models import published_priors, threshold_prior
from constrained_gp.models.sites import Hyperparameter, Sites


class Prior(NamedTuple):
    coef: Callable[[Sites, int, Hyperparameter | None, Hyperparameter | None], Array]
    num_knots: int  # the default


def _published(global_scale: bool, local_scales: bool) -> Prior:
    coef = functools.partial(published_priors.published, global_scale=global_scale, local_scales=local_scales)
    return Prior(coef, published_priors.NUM_KNOTS)


PRIORS = {
    "threshold": Prior(threshold_prior.threshold, threshold_prior.NUM_KNOTS),
    "truncated_normal": _published(global_scale=False, local_scales=False),
    "global_shrinkage": _published(global_scale=True, local_scales=False),
    "global_local": _published(global_scale=True, local_scales=True),
}
