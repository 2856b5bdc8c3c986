"""Finds the order, if any, in which each row's noise follows the last one's."""

import numpy as np

from constrained_gp.fitting.fit_warnings import residuals
from constrained_gp.models.regression import Regression
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior

# A false alarm costs only time, since the correlation is then learnt.
_ALPHA = 0.01
# With a larger share of tied x, neighbours are replicates, whose order may mean nothing.
MOST_TIES = 0.1


def is_possible(model: Regression, observed: Observed) -> bool:
    is_plain = observed.sd is None and observed.sides is None and not model.known_noise
    return model.family.is_gaussian and is_plain


def chosen(model: Regression, observed: Observed) -> np.ndarray:
    """Return the previous rows for ``noise="autocorrelated"``, which follows the first curve's x."""
    if not is_possible(model, observed):
        raise ValueError("noise='autocorrelated' needs family='gaussian', and no summaries or censoring.")
    if (chains := _along_x(observed)[0]) is None:
        raise ValueError("noise='autocorrelated' follows x, but many rows share an x. Fit their means.")
    return _previous(chains)


def noticed(posterior: Posterior, observed: Observed) -> np.ndarray | None:
    """Return the previous rows, in the order that shows the most dependence, if any does."""
    law = posterior.averaged().law(observed.predictors, observed.sizes())
    if np.std(observed.y.values - law.eta) < residuals.NOISELESS * posterior.scale.spread:
        return None
    scores = np.ravel(posterior.family.residual(observed.y.values, law))
    orders = [(chains, residuals.ALONG_X) for chains in _along_x(observed) if chains]
    if residuals.has_own_order(observed.predictors.x[0], observed.y.values):
        orders.append(([np.arange(len(scores))], residuals.ALONG_ROWS))
    found = [residuals.serial_correlation(scores[np.hstack(own)], least, _ALPHA) for own, least in orders]
    return _previous(orders[np.argmax(np.round(found, 9))][0]) if max(found, default=0) > 0 else None


def _along_x(observed: Observed) -> list[list[np.ndarray] | None]:
    """For each shaped variable, the rows of each of its curves in order; None if too many are tied."""
    predictors, orders = observed.predictors, []
    for index, x in enumerate(predictors.x):
        if not (
            index and predictors.applies[index] is not None and np.array_equal(x, predictors.x[index - 1])
        ):
            orders.append((x, chains := list[np.ndarray]()))
        chains.append((rows := predictors.rows_of(index))[np.argsort(x[rows], kind="stable")])
    return [own if np.mean(np.diff(x[np.hstack(own)]) == 0) < MOST_TIES else None for x, own in orders]


def _previous(chains: list[np.ndarray]) -> np.ndarray:
    previous = np.full(sum(map(len, chains)), -1)
    for rows in chains:
        previous[rows[1:]] = rows[:-1]
    return previous
