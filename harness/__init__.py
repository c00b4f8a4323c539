"""Starts real processes on loopback, for the tests and the benchmarks. It is not part of the package."""
