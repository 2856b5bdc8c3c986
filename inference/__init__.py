"""Samplers for programs with shaped curves."""

from constrained_gp.inference.kernel import EllipticalSlice

__all__ = ["EllipticalSlice"]
