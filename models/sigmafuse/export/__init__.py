"""Writes networks as graph directories: pretrained encoders, ONNX export and quantization."""
