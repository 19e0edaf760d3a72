"""The bundle format: every stored name, and reading, checking and writing a bundle."""
