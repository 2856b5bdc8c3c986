"""The peer that a user of NumPyro would write: a rising spline whose log slopes take a random walk.

It does not import this package, so that its first fit can be timed alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

NUM_KNOTS, NUM_CHAINS = 20, 4


def design(x: np.ndarray) -> np.ndarray:
    """A constant, and the integrals of hat functions on [0, 1]."""

    def integral(offset: np.ndarray) -> np.ndarray:
        return np.clip(offset + 1, 0, 1) ** 2 / 2 + (1 - np.clip(1 - offset, 0, 1) ** 2) / 2

    knots = np.arange(NUM_KNOTS)
    hats = integral(x[:, None] * (NUM_KNOTS - 1) - knots) - integral(-knots)
    return np.c_[np.ones(len(x)), hats / (NUM_KNOTS - 1)]


def model(root: jax.Array, best: jax.Array, least: jax.Array, count: jax.Array) -> None:
    normals = numpyro.sample("normals", dist.Normal().expand([NUM_KNOTS]))
    shares = jax.nn.softmax(numpyro.sample("roughness", dist.HalfNormal(1)) * jnp.cumsum(normals))
    slopes = numpyro.sample("rise", dist.HalfCauchy(2)) * NUM_KNOTS * shares
    coef = numpyro.deterministic("coef", jnp.append(numpyro.sample("level", dist.Normal(0, 2)), slopes))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    squares = least + jnp.sum((root @ coef - best) ** 2)
    numpyro.factor("y", -count * jnp.log(sigma) - squares / sigma**2 / 2)


@jax.jit
def _chain(key: jax.Array, *statistics: jax.Array) -> jax.Array:
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(key, *statistics)
    return mcmc.get_samples()["coef"]


def fit(x: np.ndarray, y: np.ndarray, grid: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return draws (chain, draw, point) on the grid. It compiles once, for any number of rows."""
    rows, points = (design((at - x.min()) / np.ptp(x)) for at in (x, grid))
    # With centred columns the level is independent of the slopes, which NUTS needs.
    centre = np.append(0, rows[:, 1:].mean(0))
    # The root of the Gram matrix of the design and y, which is safe in float32.
    padded = np.pad(np.c_[rows - centre, (y - y.mean()) / y.std()], ((0, NUM_KNOTS + 2), (0, 0)))
    root = np.linalg.qr(padded, "r")
    statistics = root[:-1, :-1], root[:-1, -1], root[-1, -1] ** 2, float(len(y))
    coef = np.stack([_chain(key, *statistics) for key in jax.random.split(jax.random.key(seed), NUM_CHAINS)])
    return y.mean() + y.std() * coef @ (points - centre).T
