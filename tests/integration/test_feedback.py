"""The path of a scored table through a spreadsheet and a reviewer, and back into training."""

import pytest

from examples.shapes import write_manifest
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.errors import ManifestError
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.manifest import read_manifest
from sigmafuse.training.held_out import load_held_out
from sigmafuse.training.options import HeldOutOptions
from tests.support.helpers import FORMAT_3, read_csv, run_command, run_scoring

SPECIAL_CELLS = [
    "=1+1",
    "+hot",
    "-wet",
    "@SUM(A1)",
    "'=hot",
    "'tis",
    "007",
    "3/4",
    "1E5",
    "true",
    "-5",
]


def generate_rows(start, count, is_labeled):
    """Every fourth text has a word that is not in the model's vocabulary."""
    for number in range(start, start + count):
        label = ("hot", "wet")[number % 2]
        text = f"{label if number % 4 else 'unheard of'} w{number % 30} w{number // 30}"
        yield {"label": label if is_labeled else "", "text": text}


def score_rows(directory, rows, name="scored.csv", **options):
    manifest = write_manifest(directory / "new.csv", list(rows))
    run_scoring(manifest, directory / name, FORMAT_3, **options)
    return read_csv(directory / name)


def simulate_review(directory, rows):
    """Label the audit and review rows, sort by queue, and write the header in title case."""
    for row in rows:
        if row["queue"] in ("audit", "review"):
            row["label"] = ("hot", "wet")[int(row["row"]) % 2]
    renamed_rows = [
        {name.replace("_", " ").title(): cell for name, cell in row.items()} for row in rows
    ]
    return write_manifest(
        directory / "scored.csv", sorted(renamed_rows, key=lambda row: row["Queue"])
    )


def get_texts(dataset, *splits):
    return {row.cells["text"] for split in splits for row in dataset.splits[split]}


def test_texts_and_paths_round_trip_through_another_directory(tmp_path):
    rows = [
        {"text": text, "image": f"={index}.png", "=note": text}
        for index, text in enumerate(SPECIAL_CELLS)
    ]
    rows.append({"text": 'café;=1\n"two" lines', "image": "/images/1.png", "=note": ""})
    scored_rows = score_rows(tmp_path, rows, "deep/er/scored.csv")
    assert [row["text"][0] for row in scored_rows] == [*"''''''''''-c"]
    assert [row["'=note"] for row in scored_rows[:2] + scored_rows[6:7]] == [
        "'=1+1",
        "'+hot",
        "'007",
    ]
    assert {row["label"] for row in scored_rows} == {""}

    output_path = tmp_path / "deep/er/scored.csv"
    with pytest.raises(ManifestError, match="Predictions never become labels"):
        read_manifest(output_path)
    parsed_rows = read_manifest(
        write_manifest(output_path, [row | {"label": "hot"} for row in scored_rows])
    )
    assert [(row.cells["text"], row.cells["image"].resolve()) for row in parsed_rows] == [
        (row["text"], tmp_path / row["image"]) for row in rows
    ]


def test_list_cells_round_trip_through_csv(tmp_path):
    (table := tmp_path / "new.jsonl").write_text('{"text": ["hot", "w1"], "label": ["hot", "wet"]}')
    run_scoring(table, tmp_path / "out.csv", FORMAT_3)
    [before], [after] = map(read_manifest, (table, tmp_path / "out.csv"))
    assert (after.cells, after.labels) == (before.cells, before.labels)


def test_reviewed_rows_train_without_changing_held_out_splits(tmp_path):
    original = write_manifest(tmp_path / "first.csv", list(generate_rows(0, 200, is_labeled=True)))
    rows = score_rows(tmp_path, generate_rows(190, 200, is_labeled=False), audit_fraction=0.2)
    feedback = simulate_review(tmp_path, rows)
    reviewed_texts = {row["text"] for row in rows[10:] if row["label"]}
    assert {row["queue"] for row in rows} == {"audit", "review", "skip"}
    assert all((row["queue"] == "review") == (row["needs_review"] == "true") for row in rows)

    before, after, feedback_only = map(load_dataset, (original, [original, feedback], feedback))
    for split in ("calibration", "test"):
        assert after.splits[split] == before.splits[split] and not feedback_only.splits[split]
    assert reviewed_texts <= get_texts(after, "train") & get_texts(feedback_only, "train", "val")
    assert not get_texts(after, "train", "val") & get_texts(after, "calibration", "test")
    assert not get_texts(feedback_only, "train") & {row["text"] for row in rows if not row["label"]}
    with pytest.raises(ManifestError, match="biased sample"):
        load_held_out(feedback, open_bundle(FORMAT_3).metadata, "calibration", HeldOutOptions())


def test_previously_labeled_rows_calibrate_unless_table_was_filtered(tmp_path):
    rows = score_rows(
        tmp_path,
        [*generate_rows(0, 100, is_labeled=True), *generate_rows(100, 100, is_labeled=False)],
    )
    simulate_review(tmp_path, rows)
    # Scoring the file again keeps every label and its `label_from`.
    output_path = tmp_path / "scored.csv"
    run_scoring(output_path, output_path, FORMAT_3, overwrite=True)
    assert len(read_csv(output_path)[0]) == len(rows[0])
    calibration_texts = get_texts(load_dataset(output_path), "calibration")
    assert len(calibration_texts) == 15 and calibration_texts < {row["text"] for row in rows[:100]}

    write_manifest(output_path, [row for row in rows if row["queue"] != "skip"])
    assert not load_dataset(output_path).splits["calibration"]


def test_audit_measures_error_rate_of_audit_rows_only(tmp_path):
    rows = score_rows(tmp_path, generate_rows(0, 400, is_labeled=False), audit_fraction=0.25)
    audit_rows = [row for row in rows if row["queue"] == "audit"]
    accepted_count = sum(row["needs_review"] == "false" for row in rows)
    assert len(audit_rows) / accepted_count == pytest.approx(0.25, abs=0.1)
    for row in rows:
        row["label"] = "" if row in audit_rows else "wrong"
    for index, row in enumerate(audit_rows[:20]):
        row["label"] = row["predicted_label"].title() if index >= 2 else "wrong"
    for row in rows:
        row["title"] = row.pop("text")  # `audit` needs no column options
    stdout = run_command("audit", write_manifest(tmp_path / "scored.csv", rows)).stdout
    assert "is 10% (95% confidence interval: 1.23% to 31.7%), measured on 20 audit rows" in stdout
    assert f"{len(audit_rows) - 20} audit rows have no label" in stdout
