"""Trains and calibrates bundles. `train.py` runs the stages, and `config.py` parameterizes them."""
