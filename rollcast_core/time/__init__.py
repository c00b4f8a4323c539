"""Instants, steps and calendars."""
