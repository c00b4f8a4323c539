"""Exported models on disk: writing, opening and running them."""
