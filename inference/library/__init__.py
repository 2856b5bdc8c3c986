"""Posteriors without a chain, for curves with few distinct x. See docs/many.md."""
