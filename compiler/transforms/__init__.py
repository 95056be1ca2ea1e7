"""Autodiff and batching. They run while a function is traced, so the pipeline sees only their results."""
