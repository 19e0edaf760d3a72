"""Connects the front-end processes of a server to its engine process."""
