"""Scores a table without a server, and estimates the error rate from its audit rows."""
