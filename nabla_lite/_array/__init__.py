"""The array functions. Each checks its arguments in the user's terms, then records primitives."""
