"""Functions from functions: derivatives, batching and control flow."""
