"""Reads tables as manifests, checks their rows and assigns the splits."""
