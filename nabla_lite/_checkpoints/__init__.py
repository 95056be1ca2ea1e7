"""`save` and `load`. docs/checkpoints.md specifies the format."""
