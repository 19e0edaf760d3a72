"""Decoding, tokenizing, pooling, corruptions and heatmaps of each modality. It needs no torch."""
