"""Reads a request body within its limits, and parses it into a `PredictRequest`."""
