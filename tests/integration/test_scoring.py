"""`sigmaserve predict` writes one row, with a prediction or an error, for each input row."""

import itertools
import json
from contextlib import closing

import pyarrow.parquet
import pytest

from examples.shapes import write_manifest
from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.data.manifest import Manifest
from sigmafuse.data.options import ManifestOptions
from sigmafuse.engine.engine import Engine
from sigmafuse.scoring.row_scorer import RowScorer
from tests.support import joint_task
from tests.support.helpers import FORMAT_3, fetch_result
from tests.support.scoring import score_and_read, write_text_table


def test_each_row_gets_server_prediction_or_error(joint_server, joint_bundle, tmp_path):
    rows = list(joint_task.create_rows(tmp_path, 14, seed=3))
    (tmp_path / "empty").touch()
    rows[5]["image"], rows[6]["audio"], rows[7]["video"] = "gone.png", "image-6", "empty"
    rows[8] |= dict.fromkeys(("image", "text", "audio", "video"), "")
    manifest = write_manifest(tmp_path / "rows.csv", rows)
    scored_rows = score_and_read(manifest, tmp_path / "out.jsonl", joint_bundle)

    assert [scored_row["row"] for scored_row in scored_rows] == list(range(2, 16))
    causes = [
        "gone.png: No such file",
        "image-6: not a readable",
        "the file is empty",
        "has no modality",
    ]
    for scored_row, cause in zip(scored_rows[5:9], causes, strict=True):
        assert cause in scored_row["error"]
        assert (scored_row["queue"], scored_row["predicted_label"]) == ("error", None)
    for row, scored_row in [*zip(rows, scored_rows, strict=True)][:5]:
        file_modalities = (name for name in ("image", "audio", "video") if row[name])
        contents = {name: (tmp_path / row[name]).read_bytes() for name in file_modalities}
        response = fetch_result(joint_server, text=row["text"], **contents)
        assert row.items() < scored_row.items()
        assert scored_row["predicted_label"] == response["prediction"]["labels"]
        assert scored_row["needs_review"] == response["prediction"]["needs_review"]
        for subset, expected in response["subsets"].items():
            probabilities = scored_row["subsets"][subset]["probabilities"]
            assert probabilities == pytest.approx(expected["probabilities"], abs=1e-4)


def test_model_failure_affects_only_its_row(tmp_path, monkeypatch):
    def fuse(self, samples, inputs):
        if any(len(features.tokens) == 77 for sample in samples for features in sample.values()):
            raise RuntimeError("overflow")
        return original_fuse(self, samples, inputs)

    original_fuse = Engine.fuse
    monkeypatch.setattr(Engine, "fuse", fuse)
    rows = [{"text": text} for text in ("hot", "hot " * 77, "wet")]
    scored_rows = score_and_read(write_manifest(tmp_path / "rows.csv", rows), tmp_path / "out.csv")
    assert [row["error"] for row in scored_rows] == [
        "",
        "the model failed on this row: overflow",
        "",
    ]


def test_input_columns_are_preserved(tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("ID;Error;note;note;Text\n007;mine;a;b;hot, w1\n8;x;y;z;one;too many\n")
    score_and_read(table, tmp_path / "out.csv")
    header, first, second = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert header.startswith(
        '"row","ID","input_Error","note","note","Text","label","unparsed_cells"'
    )
    assert first.startswith('"2","\'007","mine","a","b","hot, w1","","",')
    assert "the row has 6 cells, but the header has 5" in second

    input_cells = {"id": 7, "price": 1.5, "tags": {"a": [1, None]}, "odd": "\ud800", "text": "hot"}
    table.write_text(f"{json.dumps(input_cells)}\nnot JSON\n")
    first, second = score_and_read(table, tmp_path / "out.jsonl")
    assert all(first[name] == value for name, value in input_cells.items())
    assert "not valid JSON" in second["error"]

    columns = {"text": ["hot"], "stock": [float("nan")], "thumbnail": [b"\xff"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), table)
    [first] = score_and_read(table, tmp_path / "parquet.jsonl")
    assert (first["stock"], first["thumbnail"], first["queue"] != "error") == (None, "_w==", True)


def test_single_column_keeps_commas_and_data_cell_is_not_a_header(tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text('text\nhot, w1; w2\n"wet, ""w2"""\ntext\n')
    scored_rows = score_and_read(table, tmp_path / "out.csv")
    assert [row["text"] for row in scored_rows] == ["hot, w1; w2", 'wet, "w2"', "text"]
    table.write_text("title,kind\nhot,text\nwet,video\n")
    with pytest.raises(SigmafuseError, match="no header with any of"):
        score_and_read(table, tmp_path / "other.csv")


def test_read_ahead_is_bounded(tmp_path):
    manifest = Manifest(write_text_table(tmp_path / "rows.csv", 1), ManifestOptions())
    [record], read_counter = manifest.table.read_records(), itertools.count()
    with closing(open_predictor(FORMAT_3)) as predictor:
        scorer = RowScorer(predictor, manifest, 0.9)
        with closing(scorer.score_records(record for _ in read_counter)) as scored_records:
            assert next(scored_records)[1].prediction.labels
    assert next(read_counter) < 1000 * get_core_count()
