"""A formula's curve for each level of a factor, about a common curve."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from constrained_gp.data.predictors import COMMON, Predictors
from constrained_gp.models import pooling
from constrained_gp.models.plates import Plate
from constrained_gp.models.sites import SCORES, Sites
from constrained_gp.models.terms import CurveTerm, Geometry
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor, Values

# These sites have a first axis for the levels, and then for a new group, which has no rows.
MEMBERS, GAINS = "members", "member_gains"


@dataclass(frozen=True)
class PooledTerm(CurveTerm):
    """The sites of a `CurveTerm` are the common curve's."""

    num_levels: int = 0

    @property
    def unkept(self) -> tuple[str, ...]:
        return (*super().unkept, self.prefix + "member_" + SCORES)

    def declare(self, constants: Geometry) -> dict[str, Tensor]:
        sites, mean = Sites(self.prefix), dist.Normal(0.0, self.mean_spread) if self.mean_spread else 0.0
        coef = self.coef(sites, len(constants.knots))
        points = self.place(sites, constants, self.shape.steps(sites, coef, constants.knots), mean)
        self.record_ends(sites)
        own, plate = Sites(self.prefix + "member_"), Plate(self.prefix + "group", self.num_levels + 1, -1)
        height = sites.values.get("level", jnp.zeros(()))
        found = pooling.members(own, plate, self, constants, sites.values, coef, lambda _: height, True)
        with plate.enter():
            numpyro.deterministic(self.prefix + GAINS, found["gains"])
            members = numpyro.deterministic(self.prefix + MEMBERS, found["control_points"])
        return {self.watched: points, self.prefix + MEMBERS: members}

    def evaluate(self, values: Values, predictors: Predictors) -> Tensor:
        members, member = values[self.prefix + MEMBERS], predictors.members[self.index]
        assert member is not None
        cell, weights = (design := predictors.designs[self.index]).cell, spline.basis_values(design)
        first, second, third = (members[..., member, cell + at] * weights[at] for at in range(3))
        found = first + second + third
        if not isinstance(members, jnp.ndarray) and (member == COMMON).any():
            found = found + (member == COMMON) * (super().evaluate(values, predictors) - found)
        return found if (applies := predictors.applies[self.index]) is None else applies * found
