"""Families: the law of a response, given the linked mean `eta`.

Each row has a `size`: its trials, its exposure or its precision weight, as the family has it.
Densities take NumPy or JAX arrays. `sites` holds the family's own parameters, with any leading axes
those of `eta`, less its last.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import ClassVar, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.random import Generator
from scipy import special

from constrained_gp import _xla
from constrained_gp.data import checks
from constrained_gp.data.columns import ColumnLike
from constrained_gp.models.choice import Choice
from constrained_gp.models.links import IDENTITY, LINK_SPREAD, LOG, LOGIT, Link, Scale
from constrained_gp.models.sparse import error_law
from constrained_gp.numerics import tails
from constrained_gp.numerics.arrays import Draws, Tensor, Values, namespace


class Law(NamedTuple):
    """The parameters of each row's response."""

    eta: Tensor
    size: Tensor
    log_noise: Tensor
    sites: Values


class Family(Choice):
    """The law of a response. To add one, write `log_kernel`, `spread` and `draw`, or extend `Location`.

    Attributes:
        link: From the mean to the scale on which curves add: `LOG`, `LOGIT` or a `Link` of your own.
        size_name: "weights", or for counts "trials" or "exposure", which multiply the mean.
        noise_name: What results call the noise's size, or None if the mean fixes the noise.
        has_one_mode: Whether a quadratic can follow the log likelihood of many rows.
        reported: The scalar sites that summaries show.
        unkept: Large sites that results leave out.
    """

    link: ClassVar[Link] = LOG
    size_name: ClassVar[str] = "weights"
    noise_name: ClassVar[str | None] = None
    has_one_mode: ClassVar[bool] = True
    reported: ClassVar[tuple[str, ...]] = ()
    unkept: ClassVar[tuple[str, ...]] = ()
    overdispersion_cure = "Give each row a random intercept: (1 | row) in fit_formula, over row numbers."

    @abstractmethod
    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        """The log density, less `log_constant`."""

    def log_constant(self, y: Tensor, size: Tensor) -> Tensor:
        """Any part of the log density that depends on the data alone."""
        return 0 * y

    def log_tail(self, y: Tensor, law: Law, side: Tensor) -> Tensor:
        """The log probability of a response above y where `side` is 1, and below it where it is -1."""
        raise NotImplementedError

    @abstractmethod
    def spread(self, law: Law) -> Tensor:
        """Return the scale of each response's noise, per unit of trials or exposure."""

    @abstractmethod
    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        """Draw responses (chain, draw, row). If `common`, rows may share noise, which smooths a band."""

    def declare(self) -> dict[str, Tensor]:
        """Sample the family's own sites, and return them by name, or else what `derive` takes."""
        return {}

    def derive(self, parameters: Values) -> dict[str, Tensor]:
        """Return any sites that `declare` returned in another form."""
        return {}

    def standard(self, y: Tensor, law: Law) -> Tensor:
        """For a `Location`, the noise in units of its scale."""
        xp = namespace(law.eta)
        return (y - law.eta) * (xp.sqrt(law.size) * xp.exp(-law.log_noise))

    def residual(self, y: Tensor, law: Law) -> Tensor:
        """Return a residual with a mean of zero and light tails, for checks of the fit."""
        mean = self.link.inverse(law.eta)
        return y - law.size * mean if self.is_count else (y - mean) / self.spread(law)

    def check(self, name: str, y: np.ndarray, size: np.ndarray | None) -> None:
        """Refuse responses that the family cannot give."""
        if self.is_count:
            rule = f"With family={self.name!r}, {name} must hold counts: 0, 1, 2 and so on"
            checks.check_all((y >= 0) & (y == np.round(y)), y, rule)

    def scale_of(self, y: np.ndarray, size: np.ndarray | None) -> Scale:
        """Return the scale on which priors are set: a fixed spread about the pooled linked mean."""
        if not self.is_count:
            return Scale(float(self.link(y.mean())), LINK_SPREAD)
        # Half an event keeps the link finite when there are none, or nothing else.
        total = (len(y) if size is None else size.sum()) + self.link.is_probability
        return Scale(float(self.link((y.sum() + 0.5) / total)), LINK_SPREAD)

    def noise_variance(self, sites: Draws) -> Tensor | float:
        """The factor by which summaries multiply the square of the noise's size."""
        return 1.0

    def warnings(self, sites: Draws) -> Iterator[Warning]:
        """Yield any warnings about the draws of its own sites."""
        yield from ()

    @property
    def is_count(self) -> bool:
        return self.size_name != "weights"

    @property
    def additive(self) -> bool:
        """Whether rows with equal predictors can be replaced by the sums of their responses and sizes."""
        return type(self).log_kernel in (Binomial.log_kernel, Poisson.log_kernel)

    @property
    def is_gaussian(self) -> bool:
        """Whether sums of squares say all about the rows. A subclass must not inherit that."""
        return type(self) is Gaussian

    def choose_size(self, given: Mapping[str, ColumnLike | None]) -> ColumnLike | None:
        """Return this family's size among `trials`, `exposure` and `weights`, and refuse the others."""
        for name, size in given.items():
            if size is not None and name != self.size_name:
                cure = f"It takes {self.size_name}."
                raise ValueError(f"family={self.name!r} does not combine with {name}. {cure}")
        return given.get(self.size_name)

    def check_size(self, size: np.ndarray) -> None:
        checks.check_all(size > 0, size, f"{self.size_name} must be positive")
        if self.size_name == "trials":
            checks.check_all(size == np.round(size), size, "trials must be whole numbers")


class Location(Family):
    """The curve plus noise that falls with the root of the weight. Write `log_standard` and `quantile`."""

    link, noise_name = IDENTITY, "sigma"

    @abstractmethod
    def log_standard(self, residual: Tensor, sites: Values) -> Tensor:
        """The log density of the noise, in units of its scale."""

    @abstractmethod
    def quantile(self, uniforms: np.ndarray, sites: Values) -> np.ndarray:
        """Turn uniform draws into such noise."""

    def scale_of(self, y: np.ndarray, size: np.ndarray | None) -> Scale:
        return Scale.of(y)

    def residual(self, y: Tensor, law: Law) -> Tensor:
        return np.clip(self.standard(y, law), -3, 3)

    def spread(self, law: Law) -> Tensor:
        return np.exp(law.log_noise) / np.sqrt(law.size)

    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        return self.log_standard(self.standard(y, law), law.sites) - law.log_noise

    def log_tail(self, y: Tensor, law: Law, side: Tensor) -> Tensor:
        return tails.log_tail(lambda at: self.log_standard(at, law.sites), self.standard(y, law), side)

    def log_constant(self, y: Tensor, size: Tensor) -> Tensor:
        return namespace(y).log(size) / 2

    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        noise = self.quantile(draw_uniforms(rng, law.eta.shape, common), law.sites)
        return law.eta + self.spread(law) * noise


class Gaussian(Location):
    def log_standard(self, residual: Tensor, sites: Values) -> Tensor:
        return -(residual**2 + math.log(2 * math.pi)) / 2

    def quantile(self, uniforms: np.ndarray, sites: Values) -> np.ndarray:
        return special.ndtri(uniforms)

    def log_tail(self, y: Tensor, law: Law, side: Tensor) -> Tensor:
        return _modules(law.eta)[1].log_ndtr(-side * self.standard(y, law))


class StudentT(Location):
    """Heavy tails, with the degrees of freedom learnt."""

    reported = ("df",)

    def declare(self) -> dict[str, Tensor]:
        # Below one degree of freedom, tied responses could make the likelihood unbounded.
        df = numpyro.deterministic("df", 1 + numpyro.sample("excess_df", dist.LogNormal(1.5, 1.2)))
        # In this the log likelihood is nearly quadratic, even where the noise is normal.
        return {"tail": 1 / df}

    def derive(self, parameters: Values) -> dict[str, Tensor]:
        return {"df": 1 / parameters["tail"]}

    def log_standard(self, residual: Tensor, sites: Values) -> Tensor:
        (xp, functions), df = _modules(residual), sites["df"][..., None]
        constant = functions.gammaln((df + 1) / 2) - functions.gammaln(df / 2) - xp.log(df * math.pi) / 2
        return constant - (df + 1) / 2 * _log1p(residual**2 * (1 / df))

    def quantile(self, uniforms: np.ndarray, sites: Values) -> np.ndarray:
        return special.stdtrit(sites["df"][..., None], uniforms)

    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        if common:
            return super().draw(rng, law, common)
        # The quantile function is many times slower.
        return law.eta + self.spread(law) * rng.standard_t(law.sites["df"][..., None], law.eta.shape)


class Symmetric(Location):
    """Any symmetric noise, with its law learnt."""

    has_one_mode, unkept = False, ("breaks", "log_scales")

    def declare(self) -> dict[str, Tensor]:
        return error_law.declare(error_law.NUM_ATOMS, error_law.AtomLaw.around(1.0, 30.0))._asdict()

    def log_standard(self, residual: Tensor, sites: Values) -> Tensor:
        return error_law.Mixture.of(sites).log_density_and_score(residual)[0]

    def quantile(self, uniforms: np.ndarray, sites: Values) -> np.ndarray:
        return error_law.Mixture.of(sites).quantile(uniforms)

    def log_tail(self, y: Tensor, law: Law, side: Tensor) -> Tensor:
        (xp, functions), limit = _modules(law.eta), -side * self.standard(y, law)
        weights, centres, scales = (part[..., None] for part in error_law.Mixture.of(law.sites).normals())
        logs = xp.log(weights + 1e-300) + functions.log_ndtr((limit[..., None, :] - centres) / scales)
        return functions.logsumexp(logs, -2)

    def noise_variance(self, sites: Draws) -> Tensor:
        return error_law.Mixture.of(sites).variance()

    def warnings(self, sites: Draws) -> Iterator[Warning]:
        if sites["weights"][..., -1].mean() > 2.5 * error_law.MAX_LAST_WEIGHT:
            yield UserWarning("The noise needs more normals than 'symmetric' has, so its law is coarse.")


class Gamma(Family):
    """The noise is the coefficient of variation, at a weight of 1."""

    noise_name = "dispersion"

    def check(self, name: str, y: np.ndarray, size: np.ndarray | None) -> None:
        checks.check_all(y > 0, y, f"With family='gamma', {name} must be positive")

    def scale_of(self, y: np.ndarray, size: np.ndarray | None) -> Scale:
        return Scale(np.log(y).mean(), LINK_SPREAD)

    def spread(self, law: Law) -> Tensor:
        return self.link.inverse(law.eta) * np.exp(law.log_noise) / np.sqrt(law.size)

    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        xp, functions = _modules(law.eta)
        shape, log_ratio = law.size * xp.exp(-2 * law.log_noise), xp.log(y) - law.eta
        return shape * (log_ratio - xp.exp(log_ratio) + xp.log(shape)) - functions.gammaln(shape)

    def log_constant(self, y: Tensor, size: Tensor) -> Tensor:
        return -namespace(y).log(y)

    def log_tail(self, y: Tensor, law: Law, side: Tensor) -> Tensor:
        xp = namespace(law.eta)
        unit = xp.exp(law.log_noise) / xp.sqrt(law.size)

        def log_density(at: Tensor) -> Tensor:
            # The kernel is the density of log y. The cap is far past any mass, and stops an overflow.
            return self.log_kernel(np.ones(()), law._replace(eta=-xp.minimum(unit * at, 200))) + xp.log(unit)

        return tails.log_tail(log_density, (xp.log(y) - law.eta) / unit, side)

    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        shape = law.size * np.exp(-2 * law.log_noise)
        return rng.gamma(shape, self.link.inverse(law.eta) / shape)


class Binomial(Family):
    link, size_name = LOGIT, "trials"

    def check(self, name: str, y: np.ndarray, size: np.ndarray | None) -> None:
        if size is None:
            raise ValueError("family='binomial' needs trials. For responses of 0 or 1, use 'bernoulli'.")
        super().check(name, y, size)
        checks.check_all(y <= size, y, f"{name} counts successes, so it cannot be above trials")

    def spread(self, law: Law) -> Tensor:
        return np.sqrt(self.link.inverse(law.eta) * self.link.inverse(-law.eta) / law.size)

    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        return y * law.eta - law.size * _softplus(law.eta)

    def log_constant(self, y: Tensor, size: Tensor) -> Tensor:
        return -_modules(y)[1].betaln(y + 1, size - y + 1) - namespace(y).log1p(size)

    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        return rng.binomial(np.asarray(law.size, int), self.link.inverse(law.eta)).astype(float)


class Bernoulli(Binomial):
    def choose_size(self, given: Mapping[str, ColumnLike | None]) -> None:
        for name in (name for name, size in given.items() if size is not None):
            raise ValueError(f"family='bernoulli' does not combine with {name}. Use 'binomial', with trials.")

    def check(self, name: str, y: np.ndarray, size: np.ndarray | None) -> None:
        rule = f"With family='bernoulli', {name} must be 0 or 1 (for counts, use 'binomial' with trials)"
        checks.check_all((y == 0) | (y == 1), y, rule)


class Poisson(Family):
    size_name, overdispersion_cure = "exposure", "Use family='negative_binomial'."

    def spread(self, law: Law) -> Tensor:
        return np.sqrt(self.link.inverse(law.eta) / law.size)

    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        return y * law.eta - law.size * namespace(law.eta).exp(law.eta)

    def log_constant(self, y: Tensor, size: Tensor) -> Tensor:
        return y * namespace(y).log(size) - _modules(y)[1].gammaln(y + 1)

    def draw(self, rng: Generator, law: Law, common: bool) -> Tensor:
        # NumPy refuses rates near the largest integer.
        return rng.poisson(np.minimum(self._rates(rng, law), 1e18)).astype(float)

    def _rates(self, rng: Generator, law: Law) -> Tensor:
        return law.size * self.link.inverse(law.eta)


class NegativeBinomial(Poisson):
    """Poisson with a gamma rate. The noise is that rate's coefficient of variation."""

    noise_name = "dispersion"

    def residual(self, y: Tensor, law: Law) -> Tensor:
        mean = law.size * self.link.inverse(law.eta)
        return (y - mean) / (1 + mean * np.exp(2 * law.log_noise))

    def spread(self, law: Law) -> Tensor:
        return np.hypot(super().spread(law), self.link.inverse(law.eta) * np.exp(law.log_noise))

    def log_kernel(self, y: Tensor, law: Law) -> Tensor:
        xp, functions = _modules(law.eta)
        shape = xp.exp(-2 * law.log_noise)
        log_odds = law.eta + 2 * law.log_noise
        mixing = functions.gammaln(y + shape) - functions.gammaln(shape)
        return mixing + y * log_odds - (y + shape) * _softplus(log_odds + xp.log(law.size))

    def _rates(self, rng: Generator, law: Law) -> Tensor:
        shape = np.exp(-2 * law.log_noise)
        return rng.gamma(shape, super()._rates(rng, law) / shape)


def draw_uniforms(rng: Generator, shape: tuple[int, ...], common: bool) -> np.ndarray:
    """Return uniform draws (chain, draw, row), or if `common` one for each draw, evenly spread."""
    if not common:
        return rng.random(shape)
    count = shape[0] * shape[1]
    return ((rng.permutation(count) + 0.5) / count).reshape(*shape[:2], 1)


def _modules(array: Tensor) -> tuple[ModuleType, ModuleType]:
    """The array functions and the special functions that go with an array."""
    return (jax.numpy, jax.scipy.special) if isinstance(array, jax.Array) else (np, special)


def _softplus(array: Tensor) -> Tensor:
    return _xla.softplus(array) if isinstance(array, jax.Array) else np.logaddexp(0, array)


def _log1p(array: Tensor) -> Tensor:
    """Accurate to an absolute rounding error, which is all that a sum of log densities needs."""
    return _xla.log(1 + array) if isinstance(array, jax.Array) else np.log1p(array)


_ALL = (Gaussian(), StudentT(), Symmetric(), Bernoulli(), Binomial(), Poisson(), NegativeBinomial(), Gamma())
FAMILIES = {family.name: family for family in _ALL}
