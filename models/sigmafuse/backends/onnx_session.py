"""Creates an ONNX Runtime session that never falls back to another device."""

from pathlib import Path

import onnxruntime

from sigmafuse.core.devices import Device
from sigmafuse.core.errors import BackendError

CUDA_PROVIDER = "CUDAExecutionProvider"


def create_session(
    model: Path | bytes, device: Device, thread_count: int, cuda_stream: int | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = thread_count
    # Each session has its own thread pool. Idle threads that spin would starve the other pools.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 would change the outputs by more than the tolerance between back ends.
    cuda_options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    if cuda_stream is not None:
        cuda_options["user_compute_stream"] = str(cuda_stream)
    provider = (CUDA_PROVIDER, cuda_options) if device == "cuda" else "CPUExecutionProvider"
    # On the CPU, this fused kernel is slower than the two kernels that it replaces.
    disabled_optimizers = ["SkipLayerNormFusion"] if device == "cpu" else []
    # With the fallback, ONNX Runtime moves to the CPU silently, at load or during a run.
    session = onnxruntime.InferenceSession(
        model, options, [provider], disabled_optimizers=disabled_optimizers, enable_fallback=False
    )
    if device == "cuda" and CUDA_PROVIDER not in session.get_providers():
        raise BackendError("CUDA cannot be used: ONNX Runtime could not load CUDA or cuDNN")
    return session
