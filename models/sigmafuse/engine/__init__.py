"""Runs a model's graphs: it batches encoder inputs across requests, and fuses the features."""
