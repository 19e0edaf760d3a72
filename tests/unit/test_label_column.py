"""Reading labels from lists, multi-hot vectors, class indices and numbers."""

import numpy as np
import pytest

from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.errors import InputError, ManifestError
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.label_names import check_labels
from sigmafuse.data.options import ManifestOptions
from sigmafuse.evaluation.subsets import measure_sets
from sigmafuse.training.held_out import load_held_out
from sigmafuse.training.options import HeldOutOptions
from tests.support.helpers import FORMAT_3
from tests.support.tables import read_labels, write_label_table, write_parquet

CLASS_LABEL = {"_type": "ClassLabel", "names": ["wet", "hot"]}


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "rows.csv"


def load_test_labels(path, model_labels, **options):
    metadata = open_bundle(FORMAT_3).metadata.model_copy(update={"labels": model_labels})
    dataset = load_held_out(path, metadata, "test", HeldOutOptions(**options))
    return [row.labels for row in dataset.splits["test"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["['a']", "['a', 'b c']", "[]"],
        ['["a"]', '["a","b\\u0020c"]', "[ ]"],
        ["['a']", "['a'\n 'b c']", "[]"],
        ["[np.str_('a')]", "array(['a', 'b c'], dtype=object)", "[]"],
        ["('a',)", "('a', 'b c')", "()"],
        ["{'a'}", "{'a', 'b c'}", "set()"],
        ["{a}", '{a,"b c"}', "{}"],
        ["[a]", "[a, b c]", "[]"],
        ["a", 'c("a", "b c")', "c()"],
        ["a", '{"choices": ["a", "b c"]}', "{'choices': []}"],
    ],
)
def test_list_syntax_is_read_as_a_list(csv_path, cells):
    assert read_labels(write_label_table(csv_path, cells)) == [("a",), ("a", "b c"), ()]


def test_labels_that_resemble_lists_or_nulls_are_kept(csv_path):
    labels = ["[deleted]", "(None)", "(0, 10]", "(1)", "NA", "None", "N/A", "1.0", "-1", "a, b"]
    assert read_labels(write_label_table(csv_path, labels)) == [(label,) for label in labels]
    cells = ["[\"it's\", 'a, b']", "['nan']"]
    assert read_labels(write_label_table(csv_path, cells)) == [("it's", "a, b"), ("nan",)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("['a', 'b", "no closing bracket"),
        ("[['a'], ['b']]", "not a flat list"),
        ("[0.9, 0.8, 0]", "probabilities"),
        ("{'a': 1}", "expected text"),
        *((marker, "is a missing value") for marker in ("NULL", "\\N", "#N/A", "nan")),
    ],
)
def test_invalid_label_cell_is_reported(csv_path, cell, message):
    with pytest.raises(ManifestError, match=f"row 3: label: .*{message}"):
        read_labels(write_label_table(csv_path, ["a", cell]))


@pytest.mark.parametrize("separator", ",;")
def test_joined_labels_require_label_separator(csv_path, separator):
    joined = f"a{separator} b"
    write_label_table(csv_path, ["a", "b", joined], 10)
    with pytest.raises(ManifestError, match=f"--label-separator '{separator}'"):
        load_dataset(csv_path)
    assert load_dataset(csv_path, ManifestOptions(label_separator=separator)).labels == ["a", "b"]
    assert joined in load_dataset(csv_path, ManifestOptions(label_separator="|")).labels


@pytest.mark.parametrize("labels", [["a", "b", "a b"], ["a,b", "a,c"]])
def test_possibly_joined_labels_are_logged(labels, caplog):
    check_labels(labels, ManifestOptions())
    assert "--label-separator" in caplog.text


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("rows.jsonl", [[1, 0, 0], [0, 1, 1], [0, 0, 0]]),
        ("rows.jsonl", [[1.0, 0.0, 0.0], [False, True, True], ["0", "0", "0"]]),
        ("rows.csv", ["[1, 0, 0]", "[0. 1. 1.]", "tensor([0., 0., 0.])"]),
        ("rows.csv", ["1 0 0", "0,1,1", "0|0|0"]),
    ],
)
def test_multi_hot_vectors_require_labels(tmp_path, name, cells):
    path = write_label_table(tmp_path / name, cells)
    assert read_labels(path, labels=["z", "a", "b"]) == [("z",), ("a", "b"), ()]
    with pytest.raises(ManifestError, match=r"multi-hot vectors of length 3.*--labels"):
        read_labels(path)
    with pytest.raises(ManifestError, match="3 positions, but --labels names 2"):
        read_labels(path, labels=["a", "b"])


def test_pairs_are_vectors_unless_other_rows_list_label_ids(tmp_path):
    path = write_label_table(tmp_path / "rows.jsonl", [[1, 0], [0, 1]])
    assert read_labels(path, labels=["a", "b"]) == [("a",), ("b",)]
    assert load_test_labels(path, ["hot", "wet"], labels=["wet", "hot"]) == [("wet",), ("hot",)]
    write_label_table(path, [[1, 0], [1], [2, 0]])
    assert read_labels(path) == [("1", "0"), ("1",), ("2", "0")]
    with pytest.raises(ManifestError, match="no manifest has any"):
        load_dataset(path, ManifestOptions(labels=["a", "b"]))
    with pytest.raises(InputError, match="has its own labels"):
        load_test_labels(path, ["0", "1"], labels=["a", "b"])


def test_vector_of_another_length_is_reported(csv_path):
    write_label_table(csv_path, ["1,0", "0 1"])
    assert read_labels(csv_path, labels=["a", "b"]) == [("a",), ("b",)]
    with pytest.raises(ManifestError, match="row 3: label: the vector has 1 positions"):
        read_labels(write_label_table(csv_path, ["[1, 0, 0]", "1"]), labels=["a", "b", "c"])


def test_labels_name_indicator_columns(csv_path):
    csv_path.write_text("text,Toxic,spam\none,1,0\ntwo,TRUE,1.0\nthree,0,0\n")
    assert read_labels(csv_path, labels=["Toxic", "spam"]) == [("Toxic",), ("Toxic", "spam"), ()]
    with pytest.raises(ManifestError, match="no column `other`"):
        read_labels(csv_path, labels=["toxic", "other"])


def test_space_separator_splits_at_any_whitespace(csv_path):
    write_label_table(csv_path, ["a b\nc|d"])
    assert read_labels(csv_path, label_separator=" ") == [("a", "b", "c", "d")]


def test_integer_and_float_spellings_are_one_label(tmp_path):
    integers = write_label_table(tmp_path / "integers.csv", ["0", "1"], 10)
    floats = write_label_table(tmp_path / "floats.jsonl", [0.0, 1.0], 10)
    assert load_dataset([floats, integers]).labels == ["0", "1"]
    assert load_dataset(floats).labels == ["0.0", "1.0"]
    assert load_test_labels(integers, ["0.0", "1.0"])[:2] == [("0.0",), ("1.0",)]
    assert load_test_labels(floats, ["0", "1"])[:2] == [("0",), ("1",)]


def test_class_label_indices_are_named(tmp_path):
    path, texts = tmp_path / "rows.parquet", ["a", "b", "c"]
    write_parquet(path, {"label": CLASS_LABEL}, label=[1, -1, 0], text=texts)
    assert read_labels(path) == [("hot",), ("wet",)]
    assert load_test_labels(path, ["0", "1"]) == [("1",), ("0",)]
    for feature in ([CLASS_LABEL], {"_type": "List", "feature": CLASS_LABEL}):
        write_parquet(path, {"label": feature}, label=[[0, 1], [1, 0], []], text=texts)
        assert read_labels(path) == [("wet", "hot"), ("hot", "wet"), ()]
    write_parquet(path, {"label": CLASS_LABEL}, label=[1, 2, 0], text=texts)
    with pytest.raises(ManifestError, match="row 2: label: 2 is not an index"):
        read_labels(path)


def test_negative_rows_are_in_every_split(csv_path):
    dataset = load_dataset(write_label_table(csv_path, ["a", "a|b", "[]"], 20))
    for rows in dataset.splits.values():
        assert (~dataset.build_targets(rows).any(1)).mean() == pytest.approx(1 / 3, abs=0.1)
    write_label_table(csv_path, ["a", "a|b", ""], 20)
    assert load_dataset(csv_path, task="multi-label") == dataset
    with pytest.raises(ManifestError, match=r"the cell is empty; .* --task multi-label"):
        load_dataset(csv_path)
    with pytest.raises(ManifestError, match="no label applies, but the task is single-label"):
        load_dataset(write_label_table(csv_path, ["a", "b", "[]"]))


def test_negative_row_is_covered_by_any_prediction_set():
    targets = np.array([[False, False], [True, True]])
    assert measure_sets(np.array([[False, False], [True, False]]), targets).coverage == 0.75


@pytest.mark.parametrize("variant", ["a b.", "\uff41 \uff42", "'a b'", "A_b", "a b\u200e"])
def test_near_duplicate_labels_are_rejected(variant):
    with pytest.raises(ManifestError, match="differ only in"):
        check_labels(["a b", variant], ManifestOptions())


def test_labels_that_differ_in_symbols_are_distinct(csv_path):
    labels = ["C", "C++", "C#", "A", "A-", "1", "-1", "1.1", "1.10", "11", ".", "!", "1-2", "1 2"]
    assert load_dataset(write_label_table(csv_path, labels, 4)).labels == sorted(labels)


def test_label_counts_are_logged_within_a_bound(csv_path, caplog):
    labels = ["common"] * 9 + [f"label{index}" for index in range(200)]
    load_dataset(write_label_table(csv_path, labels, 3))
    assert "Read 627 rows of a single-label task with 201 labels: 'common' (27), " in caplog.text
    assert "and 171 more with at most 3 rows each" in caplog.text
    assert max(map(len, caplog.messages)) < 1000
