"""The HTTP service: the API, ingest, the engine and the stores."""
