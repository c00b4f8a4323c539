"""From a request's observations to points in the store."""
