"""`sigmaserve predict` loses no cell, column or permission of the user's table."""

import csv
from functools import partial

import pytest

from examples.shapes import write_manifest
from sigmafuse.data.manifest import Manifest, read_manifest
from sigmafuse.data.options import ManifestOptions
from tests.support.scoring import score_and_read

IDS = ["007", "1234567890123456789", "9" * 60, "1E5", "12.10", "3-4", "0.00000001", "-0", "+49 30"]


score_with_overwrite = partial(score_and_read, overwrite=True)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize(
    "marker_cells",
    [
        {"queue": "billing", "needs_review": "yes"},
        {"queue": "review", "needs_review": "true"},
        {"queue": "review", "needs_review": "true", "predicted_label": "wet"},
        {"predicted_label": "wet", "needs_review": "no", "model_version": "v2"},
    ],
)
def test_columns_with_reserved_names_are_kept(tmp_path, marker_cells, suffix):
    columns = marker_cells | {
        "error": "timeout",
        "probability": "high",
        "row": "A",
        "image_sigma": "x",
    }
    table = write_manifest(tmp_path / "rows.csv", [columns | {"text": "hot"}])
    output_path = tmp_path / f"scored{suffix}"
    [first], [second] = (
        score_with_overwrite(table, output_path),
        score_with_overwrite(output_path, output_path),
    )
    assert {name: first[f"input_{name}"].lstrip("'") for name in columns} == columns
    assert second.keys() == first.keys() and second["input_error"] == "timeout"


def test_user_table_with_a_queue_is_not_a_scored_table(tmp_path):
    cells = {"queue": "billing", "needs_review": "yes", "label": "hot", "text": "'007"}
    [row] = read_manifest(write_manifest(tmp_path / "rows.csv", [cells]))
    assert (row.is_selection_biased, row.cells["text"]) == (False, "'007")


def test_column_added_to_a_scored_table_is_kept(tmp_path):
    path = write_manifest(tmp_path / "rows.csv", [{"text": "hot"}])
    [row] = score_with_overwrite(path, path)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["error", "audio_sigma", *row], ["mine", "too", *row.values()]])
    [rescored] = score_with_overwrite(path, path)
    assert (rescored["input_error"], rescored["input_audio_sigma"]) == ("mine", "too")


def test_repeated_column_is_kept_in_json_lines(tmp_path):
    (table := tmp_path / "rows.csv").write_text("note,note,text\na,b,hot\n")
    [row] = score_with_overwrite(table, tmp_path / "scored.jsonl")
    assert (row["note"], row["note_2"]) == ("a", "b")


def test_malformed_row_keeps_its_cells_until_it_is_corrected(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,text\n1,hot, w1,w2\n2,wet\n")
    path.chmod(0o600)
    for _ in range(2):
        rows = score_with_overwrite(path, path)
        cells = [rows[0][name] for name in ("id", "text", "unparsed_cells", "queue")]
        assert cells == ["1", "hot", "w1,w2", "error"]
        assert (rows[1]["predicted_label"], path.stat().st_mode & 0o777) == ("wet", 0o600)
    rows[0] |= {"text": "hot, w1,w2", "unparsed_cells": ""}
    assert score_with_overwrite(write_manifest(path, rows), path)[0]["predicted_label"] == "hot"


def test_malformed_json_line_is_kept(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"text": "hot"}\n{"text": "wet", }\n')
    for _ in range(2):
        assert score_with_overwrite(path, path)[1]["unparsed_cells"] == '{"text": "wet", }'


def test_ids_are_escaped_and_read_back(tmp_path):
    rows = [{"id": value, "price": "12.5", "text": "hot"} for value in IDS]
    scored = score_with_overwrite(
        write_manifest(tmp_path / "rows.csv", rows), tmp_path / "scored.csv"
    )
    assert [(row["id"], row["price"]) for row in scored] == [(f"'{value}", "12.5") for value in IDS]
    records = Manifest(tmp_path / "scored.csv", ManifestOptions()).table.read_records()
    assert [record.cells["id"] for record in records] == IDS
