"""Turns logits into calibrated probabilities, prediction sets and review decisions."""
