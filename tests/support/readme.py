"""Extracts the README's commands, and runs them in a directory that imitates a clone."""

import re
import shutil
import sys

from tests.support.helpers import ROOT, run_command


def get_code_blocks(language, page="README.md"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


COMMANDS = [
    line.partition(" #")[0].strip()
    for block in get_code_blocks("sh")
    for line in block.splitlines()
]


def find_command(substring):
    [line] = [line for line in COMMANDS if substring in line]
    return line


def make_clone(directory):
    """Imitate a clone that `make` has already set up, using the current Python environment."""
    for name in (".python-version", "Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy2(ROOT / name, directory)
    (directory / "examples").symlink_to(ROOT / "examples")
    (directory / ".venv/bin").mkdir(parents=True)
    for name, arguments in (("python", ""), ("sigmaserve", "-m sigmaserve")):
        script = directory / ".venv/bin" / name
        script.write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        script.chmod(0o755)
    (directory / "build/uv/bin").mkdir(parents=True)
    (directory / "build/uv/bin/uv").touch()
    for extra in ("cpu", "gpu"):
        (directory / f".venv/.installed-{extra}").touch()
    return directory


def run_shell_line(line, clone):
    process = run_command(line, command=("sh", "-c"), cwd=clone)
    assert process.returncode == 0, process.stderr
    return process
