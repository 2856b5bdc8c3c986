"""Predictions, summaries and plots from posterior draws."""
