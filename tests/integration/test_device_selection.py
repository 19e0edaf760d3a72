"""The choice of device and of thread count, on hosts whose GPU or cores are unavailable."""

import os
import subprocess
import sys

import pytest

from tests.support.helpers import (
    FORMAT_3,
    HAS_GPU,
    find_program,
    run_command,
    start_server,
)

needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")

BROKEN_DRIVER_SOURCE = b"""
int cuInit(int flags) { return 803; }
int cuGetErrorString(int status, const char **text) { *text = "version mismatch"; return 0; }
"""


@needs_no_gpu
@pytest.mark.parametrize("backend", ["auto", "onnx", "torch"])
def test_cuda_without_gpu_exits_with_one_line_error(backend):
    process = run_command("serve", "--port", 0, "--device", "cuda", "--backend", backend)
    assert process.returncode == 1
    assert process.stderr.startswith("error: CUDA cannot be used: ")
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [(BROKEN_DRIVER_SOURCE, "error 803 (version mismatch)"), (None, "library failed to load")],
    ids=["cuInit fails", "corrupt library"],
)
def test_auto_device_logs_driver_failure_and_uses_cpu(tmp_path, source, reason):
    library = tmp_path / "libcuda.so.1"
    library.write_text("not a library")
    if source:
        command = [find_program("cc"), "-shared", "-o", library, "-xc", "-"]
        subprocess.run(command, input=source, check=True)
    with start_server(FORMAT_3, env={"LD_LIBRARY_PATH": str(tmp_path)}) as client:
        assert client.get("/model").json()["device"] == "cpu"
        assert reason in client.log.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_thread_count_follows_cpu_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from sigmafuse.backends.selection import open_backend; open_backend('torch', 'cpu');"
        "from sigmafuse.core.cpu import get_core_count; import torch;"
        "print(get_core_count(), torch.get_num_threads())"
    )
    env = os.environ | {"LOKY_MAX_CPU_COUNT": "64", "OMP_NUM_THREADS": "64"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env).split() == [b"1", b"1"]
