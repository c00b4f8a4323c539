"""The HTTP service: stores, the batcher and the routes."""
