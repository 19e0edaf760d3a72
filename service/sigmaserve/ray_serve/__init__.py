"""Runs the application as Ray Serve replicas. It requires the `ray` extra."""
