"""Exact Markov moves: pure functions from a key and a state to a new state."""
