"""The help output, error messages and exit statuses of the command line."""

import re
import sys
from importlib.metadata import version

import pytest

from tests.support.helpers import run_command


def test_help_and_version_are_printed():
    assert run_command("--version").stdout == f"sigmaserve {version('sigmaserve')}\n"
    help_text = run_command("predict", "--help").stdout
    assert re.search(
        r"^ +sigmaserve predict --model my-model new.csv --out scored.csv *$", help_text, re.M
    )
    assert all(name in run_command().stdout for name in ("predict", "Examples"))


def test_help_imports_no_model_library():
    command = (sys.executable, "-X", "importtime", "-m", "sigmaserve")
    process = run_command("train", "--help", command=command)
    module_names = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "click" in module_names
    assert not module_names & {"torch", "transformers", "onnxruntime", "tokenizers", "av"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("trian", 2, "Did you mean 'train'"),
        ("serve --prot 80", 2, "'--port'"),
        ("train --out model", 2, "Missing argument 'MANIFESTS...'"),
        ("train rows.csv", 2, "Missing option '--out'; see `sigmaserve train --help`"),
        ("serve --backend torchscript", 2, "'torchscript' is not one of 'auto', 'onnx', 'torch'"),
        ("serve --port many", 2, "--port"),
        ("serve --port 65536", 2, "less than or equal to 65535 (got '65536')"),
        ("serve --api-key-file nowhere", 1, "nowhere: No such file"),
        ("serve nowhere --port 0", 1, "nowhere is not a bundle"),
        ("predict nowhere.csv --out out.csv", 1, "cannot read nowhere.csv"),
        ("predict . --out out.csv", 1, "is not a file; list the samples in a table"),
        ("predict rows.csv --out out.xlsx", 1, "must end in .csv"),
        ("predict rows.csv --out rows.csv", 1, "pass --overwrite"),
        ("audit rows.csv", 1, "has no row whose `queue` is audit"),
    ],
)
def test_error_is_reported_on_one_line(tmp_path, arguments, status, message):
    (tmp_path / "rows.csv").write_text("text\nhot\n")
    process = run_command(*arguments.split(), cwd=tmp_path)
    [line] = process.stderr.splitlines()
    assert (process.returncode, line[:7], message in line) == (status, "error: ", True)
