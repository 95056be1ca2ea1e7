"""Passes that remove work and keep the values."""
