"""Checks and scales data, and picks the program and the sampler."""
