"""The long memory behind a buffer: what is kept of older points, and how a forecast reads it."""
