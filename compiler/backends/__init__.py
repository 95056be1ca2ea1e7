"""Code generation, with a folder and a `Backend` for each kind of device."""
