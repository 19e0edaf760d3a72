"""All torch modules. Serving through ONNX Runtime never imports this package."""
