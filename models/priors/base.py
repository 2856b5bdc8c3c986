"""What a prior must say."""

import dataclasses
from abc import abstractmethod
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from constrained_gp._xla import is_traced
from constrained_gp.models.choice import Choice
from constrained_gp.models.sites import Field, Hyperparameter, Request, Sites, check_setting
from constrained_gp.numerics.arrays import Randomness, Tensor


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlainField(Field):
    """Coefficients whose structure the kernel does not know."""

    values: Array

    def coef(self) -> Array:
        return self.values

    def edges(self) -> Array:
        return jnp.stack([self.values[:1], self.values[-1:]])


class Prior(Choice):
    """A law for a curve's coefficients, such as its slopes at the knots. To add one, write `declare`.

    Attributes:
        num_knots: The default number of knots.
        can_be_signed: Whether it also serves shapes whose coefficients take either sign.
        adapts: Whether by default knots follow the rows, the noise varies, and a link is learnt.
        takes_scale: Whether it sizes its coefficients by `request.scale`, which can then be learnt.
        reported: The scalar sites that summaries show.
        unkept: Large sites that results leave out.
    """

    num_knots: ClassVar[int] = 50
    can_be_signed: ClassVar[bool] = False
    adapts: ClassVar[bool] = True
    reported: ClassVar[tuple[str, ...]] = ()
    unkept: ClassVar[tuple[str, ...]] = ()

    @property
    def takes_scale(self) -> bool:
        return False

    @abstractmethod
    def declare(self, sites: Sites, request: Request) -> Array | Field:
        """Sample through `sites`, and return `request.size` coefficients, or a field that holds them.

        Coefficients of about 1 move a curve by about the spread of y. Unless `request.signed`, only their
        sizes count.
        """

    def extrapolate(self, edge: Tensor, steps: np.ndarray, rng: Randomness, signed: bool) -> Tensor:
        """Return draws (..., step) of the coefficients past an end, before any factors.

        `edge` holds draws of the field's row for that end, and `steps` go outwards, as shares of the domain.
        A program has two draws of `rng` to give for each step. By default the last coefficient holds.
        """
        return edge * np.ones(len(steps))

    def coef(self, sites: Sites, request: Request) -> Array:
        """Declare the prior, show its field to the kernel, and return the coefficients with their factors."""
        field = self.declare(sites, request)
        if not isinstance(field, Field):
            if jnp.shape(field) != (request.size,):
                raise ValueError(f"{self} must give {request.size} coefficients, got {jnp.shape(field)}.")
            field = PlainField(field if request.signed else jnp.abs(field))
        sites.fields.append(field)
        coef = sites.record("coef", field.coef())
        return coef if request.factors is None or field.has_factors else request.factors * coef

    def with_settings(self, **given: Hyperparameter | None) -> Self:
        """Return a copy with those settings that are not None."""
        changes: dict = {name: value for name, value in given.items() if value is not None}
        for name, value in changes.items():
            if name not in vars(self):
                raise ValueError(f"prior={self.name!r} has no setting {name}. Leave it out.")
            check_setting(name, value)
            # An array cannot be hashed.
            changes[name] = value if isinstance(value, Distribution) or is_traced(value) else float(value)
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
