"""The routes. Those in `hot` and `remote_write` are lean handlers; FastAPI runs the others."""
