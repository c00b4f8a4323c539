"""Runs a trained model, the built-in one or the baseline on a batch of series, and describes the result."""
