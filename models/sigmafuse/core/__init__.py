"""Errors, shared types, limits and process utilities. It depends on no other package."""
