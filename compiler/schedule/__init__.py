"""Passes that decide how a graph runs: what is stored, in which layout, and in which kernels and tiles."""
