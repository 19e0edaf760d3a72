"""The Python clients, for a server or for a model in this process.

Importing them loads no model library.
"""
