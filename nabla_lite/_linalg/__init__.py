"""The functions of `nb.linalg`. They check their arguments, and then record the primitives of `compiler/linalg/`."""
