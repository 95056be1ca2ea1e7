"""Primitives that hold graphs of their own, and give several results."""
