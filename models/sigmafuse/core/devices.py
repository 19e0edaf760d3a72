"""The names of back ends, devices and precisions."""

from typing import Literal

Device = Literal["cpu", "cuda"]
Precision = Literal["float32", "float16", "int8"]

BackendChoice = Literal["auto", "onnx", "torch"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "float32"]
