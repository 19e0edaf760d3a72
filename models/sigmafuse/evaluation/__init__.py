"""Evaluates a bundle on labeled rows, and writes the report."""
