"""Pretrains the built-in model. `python -m rollcast_export.builtin` runs it."""
