"""The HTTP routes, their middleware and the static files."""
