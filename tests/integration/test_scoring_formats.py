"""A scored table has the same samples and labels as its input, in every input format."""

import click
import pytest

from sigmafuse.data.manifest import read_manifest
from sigmaserve.cli import app
from tests.support.helpers import FORMAT_3
from tests.support.scoring import score_and_read
from tests.support.tables import (
    create_workbook,
    read_labels,
    write_files,
    write_label_table,
    write_parquet,
)

MULTI_LABEL_BUNDLE = FORMAT_3.with_name("multi-label")


@pytest.fixture(params=[".csv", ".jsonl"])
def output_path(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "output" / f"scored{request.param}"


def test_class_names_and_embedded_files_round_trip(tmp_path, output_path):
    image = (FORMAT_3.parent / "inputs/multi-label-image-only.png").read_bytes()
    features = {"label": {"_type": "ClassLabel", "names": ["wet", "hot"]}}
    cells = [{"bytes": image, "path": "1.png"}] * 2
    table = write_parquet(tmp_path / "rows.parquet", features, label=[1, -1], image=cells)
    scored_rows = score_and_read(table, output_path, MULTI_LABEL_BUNDLE)
    assert not any(row["error"] for row in scored_rows)
    [row] = read_manifest(output_path)
    assert (row.labels, row.read_raw("image")) == (("hot",), image)


def test_vectors_and_empty_lists_round_trip(tmp_path, output_path):
    table = write_label_table(tmp_path / "rows.jsonl", [[0, 1, 1], [], None])
    score_and_read(table, output_path, MULTI_LABEL_BUNDLE)
    assert read_labels(output_path, labels=["a", "b", "c"])[0] == ("b", "c")
    scored_rows = score_and_read(table, output_path, MULTI_LABEL_BUNDLE, overwrite=True)
    assert [bool(row["label_from"]) for row in scored_rows] == [True, True, False]
    assert scored_rows[1]["label"] in ("[]", [])
    score_and_read(table, output_path, overwrite=True)
    assert read_labels(output_path, labels=["a", "b", "c"]) == [("b", "c")]


def test_null_markers_and_urls_are_copied(tmp_path, output_path):
    rows = [
        ["label", "image", "text"],
        ["NULL", "\\N", "hot"],
        ["['a']", "https://a.example/1", "x"],
    ]
    create_workbook(Data=rows).save(table := tmp_path / "rows.xlsx")
    scored_rows = score_and_read(table, output_path)
    assert [[row[name] for name in rows[0]] for row in scored_rows] == rows[1:]
    assert scored_rows[0]["queue"] != "error" and not scored_rows[0]["label_from"]


def test_directory_is_scored(tmp_path, output_path):
    files = {"hot/1.txt": b"hot w3", "loose.txt": b"wet w1", "wet/2.txt": b"caf\xe9"}
    first, second, third = score_and_read(write_files(tmp_path / "data", files), output_path)
    assert (first["text_file"], first["label_from"]) == ("../data/hot/1.txt", "input")
    assert (second["text"], second["label_from"] or None) == ("wet w1", None)
    assert "not UTF-8" in third["error"]


def test_file_name_that_is_not_utf8_is_reported(tmp_path, output_path):
    directory = write_files(tmp_path / "data", {"caf\udce9.txt": b"\xe9", "z.txt": b"hot"})
    assert [bool(row["error"]) for row in score_and_read(directory, output_path)] == [True, False]


@pytest.mark.parametrize(
    "command_line",
    ["train a --out b", "predict a --out b", "evaluate a b --out c", "calibrate a b", "audit a"],
)
def test_commands_take_table_options(command_line):
    name, *arguments = f"{command_line} --labels a,b --label-separator ; --encoding cp1252".split()
    context = app.commands[name].make_context(name, list(arguments))
    options = context.params["settings"].to_manifest_options()
    assert (options.labels, options.label_separator, options.encoding) == (
        ["a", "b"],
        ";",
        "cp1252",
    )
    with pytest.raises(click.UsageError, match="should be a text encoding"):
        app.commands[name].make_context(name, [*arguments, "--encoding", "hex"])
