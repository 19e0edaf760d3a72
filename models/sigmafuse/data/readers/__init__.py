"""Detects a table's file format, and streams its records with one reader for each format."""
