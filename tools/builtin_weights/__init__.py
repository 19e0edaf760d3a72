"""Fits the weights that ship with the built-in model. `make builtin-weights` runs it."""
