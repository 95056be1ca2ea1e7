"""`jit`: trace a function once, then replay its program and its updates."""
