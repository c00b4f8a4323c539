"""From a table of series to batches of windows."""
