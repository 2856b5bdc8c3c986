"""Tests of what a family assumes: that rows are independent, scatter as it says, and hold no blunder.

Each fires on under one sound data set in a thousand, and only for a fault large enough to matter.
"""

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr, stdtr

_ALPHA = 5e-4
_LEAST_DISPERSION = 1.3
# Rows this far back stand for a smooth misfit, which is no dependence.
_FAR = range(4, 10)
_MOST_STRAYS, _NEIGHBOURS = 3, 6
# Residuals under this share of the response's spread are the spline's rounding, not noise.
NOISELESS = 5e-3
# The least correlation that matters. Out of the order of x, it widens only the band for the overall level.
ALONG_X, ALONG_ROWS = 0.15, 0.35


def has_own_order(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the rows may be in the order in which they were taken: not by y, nor in runs of replicates."""
    steps = np.diff(y)
    return bool(max(np.mean(steps >= 0), np.mean(steps <= 0)) <= 0.7 and np.mean(np.diff(x) == 0) < 0.3)


def serial_correlation(scores: np.ndarray, least: float, alpha: float = _ALPHA) -> float:
    """Return the lag-one correlation if it clearly exceeds that at longer lags, by `least`, and else 0."""
    if len(scores) < 2 * _FAR.stop:
        return 0.0
    now, *lagged = (scores[_FAR.stop - lag : len(scores) - lag] for lag in (0, 1, *_FAR))
    # Without dependence these form a martingale, whatever each row's noise.
    products = now * (lagged[0] - sum(lagged[1:]) / len(_FAR))
    if not products.any() or ndtr(-products.sum() / np.linalg.norm(products)) > alpha:
        return 0.0
    return float(now @ lagged[0] / (now @ now)) * (products.sum() > least * (now @ now))


def share_an_error(scores: np.ndarray, starts: np.ndarray) -> bool:
    """Whether the runs of scores that begin at `starts` lie further from zero than their scatter explains."""
    sizes, spare = np.diff(starts, append=len(scores)), len(scores) - len(starts)
    between = np.sum(np.add.reduceat(scores, starts) ** 2 / sizes)
    within = max(scores @ scores - between, 1e-12)
    ratio = between / len(starts) / (within / max(spare, 1))
    is_large = spare > 0 and between > _LEAST_DISPERSION * len(starts)
    return is_large and fdtrc(len(starts), spare, ratio) < _ALPHA


def overdispersion(errors: np.ndarray, variances: np.ndarray) -> float:
    """Return the ratio of counts' squared errors to their variances, or 0 if it is not clearly over 1."""
    # The 1 keeps rows that expect almost no events from dominating.
    weights = 1 / (variances + 1)
    found, expected = weights @ errors**2, weights @ variances
    freedom = 2 * expected**2 / (weights**2 @ (2 * variances**2 + variances))
    ratio = found / expected
    return float(ratio) if ratio > _LEAST_DISPERSION and chdtrc(freedom, ratio * freedom) < _ALPHA else 0.0


def strays(x: np.ndarray, y: np.ndarray, least_noise: np.ndarray) -> np.ndarray:
    """Return the places of up to three rows that hold over a third of y's range, and that no others support.

    Rows are sorted by x.
    """
    most = int(np.clip(len(y) // 10, 1, _MOST_STRAYS))
    for signed in (y, -y) if len(y) > 5 else ():
        top = np.argpartition(-signed, most)[: most + 1]
        top = top[np.argsort(-signed[top])]
        for count in range(most, 0, -1):
            rows, rest = np.sort(top[:count]), signed[top[count]]
            gap = signed[top[count - 1]] - rest
            are_neighbours = count > 1 and np.ptp(rows) == count - 1
            if are_neighbours or gap <= (rest - signed.min()) / 2 or _is_foreseen(x, signed, rows[0]):
                continue
            steps = np.diff(np.delete(y, rows))
            near = steps[max(rows[0] - _NEIGHBOURS, 0) : rows[0] + _NEIGHBOURS]
            noise = max(*(np.sqrt(np.mean(each**2) / 2) for each in (steps, near)), least_noise[rows].max())
            if stdtr(min(len(steps), 20), -gap / max(noise, 1e-300)) * len(y) < _ALPHA:
                return rows
    return np.zeros(0, int)


def _is_foreseen(x: np.ndarray, y: np.ndarray, row: int) -> bool:
    """Whether a high row at an end only carries on the rise before it, which may quicken."""
    if row == 0:
        x, y = -x[::-1], y[::-1]
    elif row < len(y) - 1:
        return False
    gaps = np.diff(x[-4:])
    reach = max(gaps[-1] / gaps[:-1].mean(), 1) if gaps[:-1].any() else 1
    earlier, later, last = np.diff(y[-4:])
    return bool(gaps[-1] > 0 and last < (10 if later > earlier > 0 else 4) * reach * (earlier + later))
