"""Runs a model or the baseline on a batch of series, and describes the result."""
