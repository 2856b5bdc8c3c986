"""The library: draws from a model's own prior of all but the curve's height and size, and the noise's size.

Each entry is a function of standard normals. Arrays of those have the entries along their last axis.
"""

import functools
import math
import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from numpyro import handlers

from constrained_gp import _xla
from constrained_gp.inference.library.packed import Layout, Table
from constrained_gp.inference.runtime import compiling
from constrained_gp.models import noise
from constrained_gp.models.priors import Threshold
from constrained_gp.models.regression import Regression
from constrained_gp.models.shapes import SHAPES, Curved, Sigmoid
from constrained_gp.models.sites import AMPLITUDE, Sites
from constrained_gp.numerics.arrays import Tensor

BATCH, CHUNK, MAX_CHUNKS = 2**10, 2**15, 20
# Classes of shapes: where a curve moves, over how long a stretch, and which way. Class 0 is flat.
_PLACES, _STRETCHES = 14, 8
NUM_KINDS = 1 + 2 * _PLACES * _STRETCHES
# Normals beyond one for each knot: enough for the trends, the noise's waves and all scalar sites.
_SPARE = 20


def is_covered(model: Regression) -> bool:
    """Whether, given an entry, the curve is linear in the other sites, and the rows reduce to sums."""
    curve, family = model.curves[0], model.family
    if not model.is_one_curve or curve.prefix or model.known_noise or model.is_dependent:
        return False
    prior = curve.prior
    is_own = type(prior) is Threshold and prior == Threshold() and curve.shape in SHAPES.values()
    return is_own and curve.link != "hazard" and (family.is_gaussian or family.additive)


def size_site(model: Regression) -> str:
    return "rise" if isinstance(model.curves[0].shape, Sigmoid) else AMPLITUDE


def has_slope(model: Regression) -> bool:
    return type(model.curves[0].shape) is Curved


class Draw(NamedTuple):
    """Turns normals into the sites of entries."""

    model: Regression
    is_pooled: bool

    def __call__(self, normals: Tensor, knots: Tensor) -> dict[str, Array]:
        # The field is asked for more than once, which this merges.
        return _xla.hoist(jax.vmap(self._entry, (1, None)), normals, knots)(normals, knots)

    def _entry(self, normals: Tensor, knots: Tensor) -> dict[str, Array]:
        used, term, sites = 2, self.model.curves[0], Sites("")

        def value(site: dict) -> Array | float | None:
            nonlocal used
            if site["type"] != "sample":
                return None
            if site["name"] == "slope":
                return 0.0
            law = site["fn"]
            own = normals[used : (used := used + math.prod(law.shape()))].reshape(law.shape())
            if site["name"] == size_site(self.model):
                return (
                    1.0
                    if term.shape.direction or site["name"] == AMPLITUDE
                    else jnp.where(own < 0, -1.0, 1.0)
                )
            return law.mean + own if law.event_shape else law.icdf(jnp.clip(ndtr(own), 1e-7, 1 - 1e-7))

        with handlers.substitute(substitute_fn=value):
            steps = term.shape.steps(sites, term.coef(sites, len(knots)), knots)
            waves = {"wave_weights": noise.wave_weights("", False)} if self.model.varying_noise else {}
        term.record_ends(sites)
        kept = {name: own for name, own in sites.values.items() if name not in (*term.unkept, "slope")}
        if self.is_pooled:
            kept |= _for_pool(steps, normals[0]) | {"varies": jnp.where(normals[1] > 0, 1.0, 0.0)}
        return kept | {name: kept.get("varies", 1) * own for name, own in waves.items()} | {"steps": steps}


def _for_pool(steps: Array, normal: Array) -> dict[str, Array]:
    """A sixth of the entries are made flat, since most shapes never are."""
    total, u = jnp.abs(steps).sum(), np.linspace(0, 1, len(steps))
    unit = jnp.where((normal > 1) | (total < 1e-9), 0, 1 / total)
    place = unit * (jnp.abs(steps) @ u)
    stretch = jnp.sqrt(unit * (jnp.abs(steps) @ (u - place) ** 2)) / 0.35
    place, stretch = (
        jnp.clip(jnp.floor(n * own), 0, n - 1) for own, n in ((place, _PLACES), (stretch, _STRETCHES))
    )
    kind = 1 + 2 * (place * _STRETCHES + stretch) + (steps.sum() * unit > 1e-3)
    return {"unit": unit, "kind": jnp.where(unit > 0, kind, 0)}


class Library(Table):
    """A table that grows by chunks. Each chunk follows from the seed alone."""

    def __init__(self, draw: Draw, knots: np.ndarray, seed: int) -> None:
        # Rounding keeps the signs of steps, but not their order.
        dtype = float if _follows_knots(draw.model) else np.float32
        self._seed, self._knots, self._count, self._lock = seed, knots.astype(dtype), 0, threading.Lock()
        # These take memory only once written.
        self.normals = np.empty((MAX_CHUNKS * CHUNK, len(knots) + _SPARE), np.float16)
        examples = np.zeros((self.normals.shape[1], BATCH), dtype), self._knots
        self._draw = compiling.compiled_function(draw, *examples)
        sites = self._draw(*examples)
        layout = Layout(tuple((name, own.shape[1:]) for name, own in sites.items()))
        columns = layout.split(np.arange(width := sum(own[0].size for own in sites.values())))
        scaled = [columns["steps"]]
        if size_site(draw.model) == AMPLITUDE:
            scaled += [columns["tau"], columns["steepest"], columns["edges"][:, Threshold.tau_in_edges]]
        else:
            scaled += [columns["rise"]]
        layout = layout._replace(scaled=tuple(np.hstack(scaled).tolist()))
        super().__init__(np.empty((len(self.normals), width), dtype), layout)

    def entries_for(self, normals: np.ndarray) -> np.ndarray:
        """Return the entries for whole batches of normals (entry, normal)."""
        batches = np.split(normals.astype(self._knots.dtype), len(normals) // BATCH)
        found = (self._draw(np.ascontiguousarray(batch.T), self._knots) for batch in batches)
        return np.vstack([np.hstack([own.reshape(BATCH, -1) for own in sites.values()]) for sites in found])

    def chunk(self, number: int) -> np.ndarray:
        with self._lock:
            while self._count <= number:
                rows = slice(self._count * CHUNK, (self._count + 1) * CHUNK)
                rng = np.random.default_rng([self._seed, self._count])
                self.normals[rows] = rng.standard_normal(self.normals[rows].shape, np.float32)
                self.entries[rows] = self.entries_for(self.normals[rows])
                self._count += 1
        return self.entries[number * CHUNK : (number + 1) * CHUNK]


def library_for(draw: Draw, knots: np.ndarray, seed: int) -> Library:
    """Return the library for knots on [0, 1]. The last two are kept, for the next group or fit."""
    return _library(draw, (*(knots if _follows_knots(draw.model) else np.linspace(0, 1, len(knots))),), seed)


@functools.lru_cache(2)
def _library(draw: Draw, knots: tuple[float, ...], seed: int) -> Library:
    return Library(draw, np.array(knots), seed)


def release() -> None:
    """Free the libraries that are kept."""
    _library.cache_clear()


def _follows_knots(model: Regression) -> bool:
    return isinstance(model.curves[0].shape, Curved | Sigmoid)
