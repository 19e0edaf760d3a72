"""Tests that need a CUDA GPU. Only test_pretrained_encoders.py downloads anything.

Without a network, run `pytest tests/gpu -k "not pretrained"`.
"""
