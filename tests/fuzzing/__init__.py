"""Random programs, compared with a reference. `make fuzz` runs many, and docs/reliability.md describes them."""
