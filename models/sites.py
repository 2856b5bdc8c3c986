"""Names and tags for the sample sites of one curve. Tags are how a kernel finds a curve."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Normal

from constrained_gp._xla import is_traced

# A number is fixed; a distribution is learnt.
Hyperparameter: TypeAlias = float | Array | Distribution

TAG = "constrained_gp"
# The role of a site of which only the sign matters.
DIRECTION = "direction"
# The role of a site that is sampled in place of tau.
AMPLITUDE = "amplitude"
# The roles of the normals that steer a curve past its domain, and of those that set pooled curves apart.
BEYOND, SCORES = "beyond", "scores"


class Request(NamedTuple):
    """What a shape asks of a prior: by default, one non-negative coefficient for each knot."""

    num_knots: int
    signed: bool = False  # whether they take either sign
    extra: bool = False  # whether one more comes first, which belongs to no knot
    factors: Array | None = None  # what each is then multiplied by
    scale: Array | float = 1.0  # their typical size, for a prior that `takes_scale`

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.num_knots + self.extra


class Field(ABC):
    """A prior's sampled values, as a pytree. By its type, the kernel chooses the moves for the curve."""

    has_factors: ClassVar[bool] = False  # whether `coef` includes the request's

    @abstractmethod
    def coef(self) -> Array: ...

    @abstractmethod
    def edges(self) -> Array:
        """One row for each end, with what `Prior.extrapolate` needs there."""


@dataclasses.dataclass(frozen=True, eq=False)
class Tag:
    """What a site's ``infer[TAG]`` holds. It compares by identity, since ArviZ makes JAX compare traces."""

    role: str  # the site's name without the curve's prefix
    fields: list[Field]  # holds the curve's field once it is sampled
    start: ArrayLike | None = None
    held: bool = True
    factor: Array | None = None  # the curve's `tau` is this site times that
    member: Callable[[str, Array], object] | None = (
        None  # in a plate, one member's program, by prefix and index
    )


@dataclasses.dataclass(frozen=True)
class Sites:
    """Declares the sites of the curve whose site names begin with `prefix`.

    Attributes:
        scale: The size of a typical change of the curve, in its own units.
    """

    prefix: str
    fields: list[Field] = dataclasses.field(default_factory=list)
    values: dict[str, Array] = dataclasses.field(default_factory=dict)  # by role
    scale: Array | float = 1.0

    def sample(
        self, role: str, law: Distribution, start: ArrayLike | None = None, held: bool = True
    ) -> Array:
        """Sample the site ``prefix + role``.

        The search for a mode begins at `start`. It leaves a scalar near there, unless `held` is false.
        """
        # Sites that follow the field cannot affect it, so they are to the kernel like any others.
        return self.draw(role, law, None if self.fields else Tag(role, self.fields, start, held))

    def draw(self, role: str, law: Distribution, tag: Tag | None = None) -> Array:
        """Sample a site with the given tag, or with none."""
        self.values[role] = numpyro.sample(self.prefix + role, law, infer={TAG: tag} if tag else {})
        return self.values[role]

    def normals(self, role: str, count: int) -> Array:
        """Sample standard normals that belong to no field."""
        return self.draw(role, Normal().expand([count]).to_event(1), Tag(role, [], np.zeros(count)))

    def record(self, role: str, value: Array) -> Array:
        """Emit a deterministic site."""
        self.values[role] = numpyro.deterministic(self.prefix + role, value)
        return self.values[role]

    def hyperparameter(self, role: str, setting: Hyperparameter, positive: bool = True) -> Array:
        """Return a fixed setting, or sample a learnt one."""
        check_setting(role, setting, positive)
        is_learnt = isinstance(setting, Distribution)
        return self.sample(role, setting) if is_learnt else jnp.asarray(setting, float)


def check_setting(role: str, setting: Hyperparameter, positive: bool = True) -> None:
    """Refuse a hyperparameter that is not a scalar number or distribution of the right sign."""
    if isinstance(setting, Distribution):
        if setting.shape():
            raise ValueError(f"The prior of {role} must be scalar, but has shape {setting.shape()}.")
        low = getattr(setting.support, "lower_bound", -np.inf)
        if positive and not is_traced(low) and np.asarray(low) < 0:
            raise ValueError(f"The prior of {role} allows negative values. Give it a positive support.")
    elif is_traced(setting):
        if np.ndim(setting):
            raise ValueError(f"{role} must be a scalar, but has shape {np.shape(setting)}.")
    else:
        value = np.asarray(setting)
        if value.ndim or value.dtype.kind not in "iuf" or not np.isfinite(value):
            raise ValueError(f"{role} must be a finite number or a NumPyro distribution, got {setting!r}.")
        if positive and value <= 0:
            raise ValueError(f"{role} must be positive, got {setting}.")


def learnt(name: str, setting: Hyperparameter) -> Array | float:
    """Return a positive setting that belongs to no curve, or sample it."""
    check_setting(name, setting)
    return numpyro.sample(name, setting) if isinstance(setting, Distribution) else setting
