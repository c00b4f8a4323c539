"""Training in PyTorch: from a table of series to a checkpoint."""
