"""Runs every command in the README verbatim. The fixture `shapes_training` runs the training."""

import json
import re
import sys

import pytest

from tests.support.helpers import ROOT, read_csv, run_command, start_server
from tests.support.readme import COMMANDS, find_command, get_code_blocks, run_shell_line

FIXTURE_COMMANDS = ("examples/shapes.py", "sigmaserve train")
TESTED_COMMANDS = ("curl", "sigmaserve evaluate", "sigmaserve predict", "make run ARGS")


@pytest.fixture
def clone(shapes_bundle):
    return shapes_bundle.parents[1]


def start_server_with_command(line, clone):
    env = {"MAKEFLAGS": "", "ARGS": ""}  # the values from `make test` are for pytest
    return start_server(command=("sh", "-c"), subcommand=f"exec {line}", cwd=clone, env=env)


def test_every_readme_command_is_tested():
    covered = [find_command(substring) for substring in (*FIXTURE_COMMANDS, *TESTED_COMMANDS)]
    assert sorted(COMMANDS) == sorted([*covered, "make run", "make test"])
    assert "\nmake test\n" in (ROOT / ".ci/run").read_text()


def test_quick_start_commands_return_predictions(clone):
    with start_server_with_command("make run", clone) as client:

        def replace_address(code):
            return code.replace("localhost:8000", client.base_url.netloc.decode())

        result = json.loads(run_shell_line(replace_address(find_command("curl")), clone).stdout)
        program = "\n".join(
            [
                *get_code_blocks("python"),
                *get_code_blocks("python", "docs/python.md"),
                *get_code_blocks("python", "docs/open-inference.md"),
            ]
        )
        process = run_command(replace_address(program), command=(sys.executable, "-c"), cwd=clone)
    assert [subset["labels"] for subset in result["subsets"].values()] == [["cat"]] * 3
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("['cat']\n['cat'] True\n")


def test_demo_commands_evaluate_score_and_serve(clone):
    run_shell_line(find_command("sigmaserve evaluate"), clone)
    assert "image+text" in (clone / "demo/report/report.html").read_text()

    run_shell_line(find_command("sigmaserve predict"), clone)
    rows = read_csv(clone / "demo/scored.csv")
    assert [row["queue"] for row in rows[4:6]] == ["review", "error"]
    disagreement = [float(row["disagreement"] or 0) for row in rows]
    assert min(disagreement[2:4]) > max(disagreement[6:])
    expected_labels = ["circle", "square", "triangle"] * 20
    is_correct = [
        row["predicted_label"] == label for row, label in zip(rows, expected_labels, strict=True)
    ]
    assert sum(is_correct) >= 54
    assert sum(row["needs_review"] == "false" for row in rows) >= 30

    with start_server_with_command(find_command("make run ARGS"), clone) as client:
        assert client.get("/model").json()["labels"] == expected_labels[:3]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_documentation_link_resolves(page):
    def get_anchors(file):
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"
