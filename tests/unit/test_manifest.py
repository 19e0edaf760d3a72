"""Reading and validating manifests in each file format."""

import io
import json
import tracemalloc

import pyarrow.parquet
import pytest

from examples.shapes import write_manifest
from sigmafuse.core.errors import ManifestError
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.manifest import Manifest, read_manifest
from sigmafuse.data.options import ManifestOptions

PLAIN_CSV = 'label,image,text\n007,pics/a.png,"Café, ""so"" good"\nNA|b,,plain\n'


def encode_parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


@pytest.fixture
def write_table(tmp_path):
    def write_content(content):
        path = tmp_path / "manifest.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        "My shoes\n\n" + PLAIN_CSV + ",,\n\n",
        ' Label ;IMAGE;Text;\n007;pics\\a.png;"Café, ""so"" good";\nNA | b;;plain;\n',
        'label\timage\ttext\n007\tpics/a.png\tCafé, "so" good\nNA|b\t\tplain',
        'sep=;\nlabel;image;text\n007;pics/a.png;Café, "so" good\nNA|b;;plain',
        '\ufeff{"Label": "007", "image": "pics\\\\a.png", "text": "Café, \\"so\\" good"}\r\n\r\n'
        '{"label": ["NA", "b"], "image": null, "text": "plain", "other": {"a": 1}}',
        encode_parquet(
            LABEL=[["007"], ["NA", "b"]],
            image=["pics/a.png", None],
            text=['Café, "so" good', "plain"],
            other=[b"", b"bytes"],
        ),
    ],
    ids=lambda content: repr(content[:12]),
)
def test_formats_and_dialects_give_identical_rows(write_table, tmp_path, content):
    assert [(row.labels, row.cells) for row in read_manifest(write_table(content))] == [
        (("007",), {"image": tmp_path / "pics/a.png", "text": 'Café, "so" good'}),
        (("NA", "b"), {"text": "plain"}),
    ]


def test_labels_keep_their_literal_form_after_normalization(write_table):
    def read_labels(content):
        return [row.labels[0] for row in read_manifest(write_table(content))]

    assert read_labels('{"label": 1.10, "text": "a"}\n{"label": 0, "text": "a"}') == ["1.10", "0"]
    assert read_labels(encode_parquet(label=[0.0, 2.0], text=["a", "b"])) == ["0", "2"]
    assert read_labels("label,text\ncafe\u0301,a\ncaf\xe9,b") == ["café", "café"]
    assert read_labels("label,text\nrun\xa0shoe,a\nrun  shoe\u200b,b") == ["run shoe", "run shoe"]


def test_column_options_assign_roles_and_join_texts(write_table, tmp_path):
    table = write_table("Kind,Title,body,image,Fold\na,one,two,1.mp4,dev\nb,,three,,test\n")
    columns = {"label": ["kind"], "text": ["title", "Body"], "video": ["image"], "split": ["fold"]}
    rows = read_manifest(table, ManifestOptions(columns))
    assert [(row.labels, row.cells, row.split) for row in rows] == [
        (("a",), {"text": "one\ntwo", "video": tmp_path / "1.mp4"}, "val"),
        (("b",), {"text": "three"}, "test"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("kind,title\na,b\n", "no header with any of"),
        ("label,text\n", "no rows"),
        ("label,title\na,b\n", "its columns are label, title"),
        ("label,text,text\na,b,c\n", "`text` more than once"),
        ("class,text\na,b\n", "no column `label`; its columns are class, text. See --label-column"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "Parquet file that is corrupt"),
        ('{\n"label": "a", "text": "b"}', "not JSON Lines"),
        (
            '{"label": "a", "text": "b"}\n{"label": \n[]\n{"label": "a", "text": {}}\n',
            "row 2: .*not valid JSON.*\n  row 3: .*not a JSON object\n  row 4: text: expected text",
        ),
        (
            "label,audio,video\n,a,\nb,gone.wav,gone.mp4\n",
            "row 2: label: the cell is empty.*\n"
            "  row 3: audio: .*No such.*\n  row 3: video: .*No such",
        ),
        ("label,text\n" + ",x\n" * 60 + "a,x\n,x\n", "and 11 more: rows 52-61, 63$"),
        ("label,text\na,café\n".encode("cp1252"), r"not UTF-8 \(line 2\)"),
        ("label,text\na,one, two\n", "row 2: cells: the row has 3 cells, but the header has 2"),
        ('label,text\na,"one\nb,two\n', "row 2: a cell that starts with a quote"),
        (
            "label,text\n,one\n\nb,\n",
            "row 2: label: the cell is empty.*\n  row 4: text: every input cell is empty",
        ),
        ("label,text,split\na,one,tset\n", "row 2: split: 'tset'"),
        ("label,text\na,one\nb,\u200b\n", "row 3: text: holds only invisible"),
        ("label,text\na,one\na,two\n", "two or more"),
        ("label,text\ncat,one\nCat,two\n", "differ only in case"),
        ("label,text\na,one\nb,two\n", "too few"),
        (
            "label,image\na,gone.png\nb,manifest.csv\n",
            "row 2: .*No such file.*\n  row 3: .*not a readable",
        ),
        ("label,text,group,split\na,1,g,train\nb,2,g,test\n", "row 3: group: 'g' is in test"),
        ("label,text,split\na,1,train\na,2,train\nb,3,val\n", "no training row has the label 'b'"),
    ],
)
def test_invalid_manifest_error_names_the_cause(write_table, content, message):
    with pytest.raises(ManifestError, match=message):
        load_dataset(write_table(content))


def test_parquet_columns_are_read_only_if_needed(write_table):
    content = bytearray(encode_parquet(notes=["x" * 100] * 2, label=["a", "b"], text=["1", "2"]))
    content[4:24] = b"\xff" * 20  # the first page header, which belongs to `notes`
    path = write_table(bytes(content))
    assert [row.labels for row in read_manifest(path)] == [("a",), ("b",)]
    table = Manifest(path, ManifestOptions()).table
    assert table.row_count == 2
    with pytest.raises(ManifestError, match="Parquet file that is corrupt"):
        list(table.read_records())


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_peak_memory_is_independent_of_row_count(tmp_path, suffix):
    def measure_peak_bytes(row_count):
        rows = [{"text": "hot w1", "notes": "x" * 5000}] * row_count
        path = write_manifest(tmp_path / f"{row_count}{suffix}", rows)
        if suffix == ".jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        tracemalloc.start()
        assert sum(1 for _ in Manifest(path, ManifestOptions()).table.read_records()) == row_count
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(2000) < 1.5 * measure_peak_bytes(200)


def test_numbers_joined_by_bar_are_labels(tmp_path):
    path = tmp_path / "manifest.csv"
    path.write_text("label,text\n0.5|1,a\n00|01,b\n")
    assert [row.labels for row in read_manifest(path)] == [("0.5", "1"), ("00", "01")]
