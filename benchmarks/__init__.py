"""Measurements. None of them runs as a test."""
