import pytest

from sigmafuse.backends.onnx_runtime import is_device_supported

needs_gpu_extra = pytest.mark.skipif(not is_device_supported("cuda"), reason="needs the gpu extra")


@pytest.fixture(params=[pytest.param("onnx", marks=needs_gpu_extra), "torch"])
def backend_name(request):
    return request.param
