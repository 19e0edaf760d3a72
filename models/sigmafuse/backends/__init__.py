"""Runs a graph directory on ONNX Runtime or torch, on the CPU or a GPU."""
