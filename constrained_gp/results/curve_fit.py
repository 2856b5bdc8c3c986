from typing import NamedTuple
import numpy as np
from constrained_gp import spline


class Scale(NamedTuple):
    centre: float
    spread: float

    @staticmethod
    def of(v):
        return Scale(v.mean(), v.std())

    def standardise(self, v):
        return (v - self.centre) / self.spread


def watched_curve(c):
    return c[..., ::2]


class CurveFit:
    def __init__(s, x, y, shape, prior, knots, scale, draws):
        s.knots, s.scale, s.d = knots, scale, draws

    def draws(s, x):
        return s.scale.centre + s.scale.spread * spline.evaluate(
            s.d["control_points"], spline.locate(x, s.knots)
        )
