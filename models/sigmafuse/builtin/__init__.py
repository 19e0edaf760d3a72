"""The zero-shot model, which needs label names but no training data.

It is an ordinary bundle whose directory is the cache, so it shares the encoders exported there.
"""
