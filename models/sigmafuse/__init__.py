"""The model behind sigmaserve: media, encoders, fusion, calibration, training and back ends."""

import os

# ONNX Runtime and huggingface_hub read these on import, and send telemetry by default.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
