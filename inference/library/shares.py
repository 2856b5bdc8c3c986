"""One group's share of each of the library's entries."""

import numpy as np

_BLOCK = 16
# The least log share keeps every entry possible, and products out of the slow, denormal range.
_LEAST = np.float32(-35)


class Shares:
    def __init__(self) -> None:
        self.first = np.zeros(0)  # the scores of the first chunk
        self._blocks: list[np.ndarray] = []
        self._sums: list[tuple[float, float, float]] = []

    def __len__(self) -> int:
        """The number of chunks."""
        return len(self._blocks)

    def add(self, scores: np.ndarray) -> None:
        self.first = self.first if self._blocks else scores
        shares = np.exp(np.fmax(scores - (top := np.fmax.reduce(scores, initial=-1e30)), _LEAST))
        self._blocks.append(shares.reshape(-1, _BLOCK))
        self._sums.append((float(top), shares.sum(), shares @ shares))

    def ess(self) -> float:
        factors, (_, first, second) = self._factors(), np.transpose(self._sums)
        return float((factors @ first) ** 2 / (factors**2 @ second))

    def pick(self, count: int, offset: float) -> tuple[np.ndarray, np.ndarray]:
        """Return entries in proportion to their shares, in order, and the logs of those shares."""
        # Blocks spare a running sum over the whole library.
        factors, triangle = self._factors(), np.tri(_BLOCK, dtype="f").T
        totals = np.ravel(factors[:, None] * [own @ triangle[:, -1] for own in self._blocks])
        running = np.cumsum(totals)
        block = running.searchsorted(targets := evenly(running[-1], count, offset))
        chunk, inner = np.divmod(block, len(self._blocks[0]))
        parts = np.split(inner, chunk.searchsorted(np.arange(1, len(self))))
        shares = np.vstack([own[part] for own, part in zip(self._blocks, parts, strict=True)])
        within = shares @ triangle
        rest = (1 - (running[block] - targets) / totals[block]) * within[:, -1]
        place = (within[:, :-1] < rest[:, None]).sum(1)
        return _BLOCK * block + place, np.log(shares[np.arange(count), place] * factors[chunk])

    def _factors(self) -> np.ndarray:
        tops = np.array([top for top, *_ in self._sums])
        return np.exp(np.maximum(tops - tops.max(), _LEAST))


def evenly(total: float, count: int, offset: float) -> np.ndarray:
    """The targets of systematic resampling."""
    return (np.arange(count) + offset) * (total / count)
