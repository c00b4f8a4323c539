"""Rollcast beside other model servers, on one graph and one machine."""
