"""Reading encodings, gzip, TSV, JSON arrays, workbooks, directories and media cells."""

import bz2
import csv
import gzip
import io
import json
import unicodedata
import zipfile
from datetime import datetime

import pytest
from PIL import Image

from sigmafuse.core.errors import ManifestError
from sigmafuse.core.storage import compute_digest
from sigmafuse.data.contents import check_contents
from sigmafuse.data.manifest import read_manifest
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.readers import json_array
from sigmafuse.data.used_rows import filter_recorded_rows
from sigmafuse.modalities.selection import ModalitySelector
from tests.support.tables import (
    create_workbook,
    read_labels,
    read_texts,
    write_files,
    write_parquet,
)

CSV_TEXT = "label,text\na,café\n"
JSON_TEXT = '{"label": "a", "text": "café"}\n'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "table"


@pytest.fixture(scope="module")
def png():
    Image.new("RGB", (16, 16), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def read_checked_rows(path):
    problems = []
    rows = check_contents(read_manifest(path), ModalitySelector(["image", "text"], False), problems)
    assert not problems
    return rows


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("text", [CSV_TEXT, JSON_TEXT, f"[{JSON_TEXT}]"])
@pytest.mark.parametrize(
    ("encoding", "option"),
    [
        ("utf-16", None),
        ("utf-32", None),
        ("utf-16-le", "utf-16"),
        ("cp1252", "cp1252"),
        ("utf-8", "cp1252"),
        ("utf-16", "cp1252"),
    ],
)
def test_encodings_and_gzip_give_the_same_text(path, compress, text, encoding, option):
    path.write_bytes(compress(text.encode(encoding)))
    assert read_texts(path, encoding=option) == ["café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV_TEXT.encode("cp1252"), r"not UTF-8 \(line 2\).*--encoding"),
        ("label,text\na,b".encode("utf-16-le"), "--encoding utf-16-le"),
        (CSV_TEXT.encode("utf-16")[:-1], "not UTF-16"),
        (b"\xef\xbb\xbf \r\n", "the file is empty"),
        (gzip.compress(b""), "the file is empty"),
        (gzip.compress(CSV_TEXT.encode())[:-5], "gzip file that is corrupt or truncated"),
        (gzip.compress(b"\n" * 2**20) * 1000, "expands to more than"),
        (gzip.compress(b"PAR1"), "inside gzip"),
        (bz2.compress(CSV_TEXT.encode()), "bzip2"),
        (b"\xd0\xcf\x11\xe0", r"\.xls workbook"),
        (b"[]", "has no rows"),
        (f"[{JSON_TEXT}, {JSON_TEXT}".encode(), "element 3: the array is not valid JSON"),
        (f"[{JSON_TEXT}][]".encode(), "Extra data"),
        (f"[{JSON_TEXT}, 1]".encode(), "row 2: .*element is not a JSON object"),
        (b'label\ttext\na\t"one\ntwo\nb\tthree\n', "row 2: a cell that starts with a quote"),
        (b"label,image\na,https://shop.example/1.png\n", "URLs are not fetched"),
        (b"label,file\na,1.JPG\n", "`file` is ignored.*--image-column 'file'"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_unreadable_table_error_names_the_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ManifestError, match=message):
        read_manifest(path)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Why', "plain", 'size 27"', "last"],
        ['"Express" delivery', "plain"],
        ["plain", '"never closed', "last"],
        ['"one', 'two"'],
    ],
)
def test_plain_and_quoted_tsv_give_the_same_texts(path, texts):
    path.write_text("label\ttext\n" + "".join(f"a\t{text}\n" for text in texts))
    assert read_texts(path) == texts
    texts = [*texts, "two\nlines", "pasted\nrow\tcells"]
    with path.open("w", newline="") as file:
        csv.writer(file, "excel-tab").writerows([["label", "text"], *(["a", t] for t in texts)])
    assert read_texts(path) == texts


@pytest.mark.parametrize("chunk_size", [1, 7, 2**16])
def test_json_array_is_independent_of_chunk_boundaries(path, monkeypatch, chunk_size):
    monkeypatch.setattr(json_array, "_CHUNK_CHARACTERS", chunk_size)
    texts = [f'],{{"é😀{"x" * length}' for length in range(40)]
    rows = [{"label": -1.5, "text": text, "other": [float("nan"), None]} for text in texts]
    path.write_text(json.dumps(rows, indent=2))
    assert (read_texts(path), set(read_labels(path))) == (texts, {("-1.5",)})


def test_unpaired_surrogate_is_replaced(path):
    path.write_text('{"label": "a\\udc00", "text": "cut \\ud83d"}')
    assert (read_labels(path), read_texts(path)) == ([("a\ufffd",)], ["cut \ufffd"])
    path.write_bytes("label,text\na,cut \ud83d\n".encode("utf-16", "surrogatepass"))
    assert read_texts(path) == ["cut \ufffd"]


def test_workbook_cells_are_read_as_displayed(path, caplog):
    rows = [
        ["Title"],
        [],
        ["Label", "Text"],
        [7, "one_x000D_\ntwo", "note"],
        [],
        [2.0, "a_x1080_b"],
    ]
    rows.append([True, datetime(2024, 3, 5)])
    workbook = create_workbook(Notes=[["text"]], Hidden=rows[:4], Data=rows, More=rows[:4])
    workbook["Hidden"].sheet_state = "hidden"
    workbook["Data"]["A4"].number_format = "000"
    workbook["Data"]["F9"].number_format = "0"
    workbook.save(path)
    assert [
        (row.location.number, row.labels, row.cells["text"]) for row in read_manifest(path)
    ] == [
        (4, ("007",), "one\ntwo"),
        (6, ("2",), "a_x1080_b"),
        (7, ("True",), "2024-03-05"),
    ]
    assert "only the worksheet 'Data'" in caplog.text and "'More'" in caplog.text


def test_formula_without_result_is_rejected(path):
    create_workbook(Data=[["label", "text"], ["a", "=A2"]]).save(path)
    with pytest.raises(ManifestError, match="cell B2: the formula has no stored result"):
        read_manifest(path)


def test_workbook_expansion_is_limited(path):
    create_workbook(Data=[["label", "text"], ["a", "b"]]).save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.xml", bytes(65 * 2**20))
    with pytest.raises(ManifestError, match="expands to more than"):
        read_manifest(path)


def test_subdirectories_give_labels_and_splits(path, png, caplog):
    files = {"train/nan/1.PNG": png, "train/nan/1.txt": b"caption", "valid/b/deep/2.txt": b"text"}
    ignored_files = {"train/nan/._1.png": b"", "README.txt": b"read me", "train/notes.pdf": b""}
    write_files(path, files | ignored_files)
    (path / "train/nan/cycle").symlink_to(path)
    assert [(row.labels, row.split, row.cells) for row in read_manifest(path)] == [
        (("nan",), "train", {"image": path / "train/nan/1.PNG", "text": "caption"}),
        (("b",), "val", {"text": "text"}),
    ]
    assert "the first is train/notes.pdf" in caplog.text and "Leaving out 1 rows" in caplog.text
    assert read_labels(path / "train") == [("nan",)]
    with pytest.raises(ManifestError, match="one subdirectory for each label"):
        read_manifest(path / "train/nan")


def test_embedded_files_equal_files_on_disk(path, png):
    (path.parent / "1.png").write_bytes(png)
    cells = [{"bytes": png, "path": "other.png"}, {"bytes": None, "path": "1.png"}]
    rows = read_checked_rows(write_parquet(path, label=["a", "b"], image=cells))
    rows += read_checked_rows(write_parquet(path, label=["a"], image=[png]))
    assert [row.read_raw("image") for row in rows] == [png] * 3
    assert {row.fingerprint for row in rows} == {compute_digest("image", png)}


def test_null_text_is_missing_and_recognized_in_earlier_bundles(path, png):
    (path.parent / "1.png").write_bytes(png)
    path.write_text("label,image,text,group\na,1.png,NULL,\\N\nb,nan,None,1.0\n")
    rows = read_checked_rows(path)
    assert [(list(row.cells), row.group) for row in rows] == [(["image"], ""), (["text"], "1")]
    recorded_fingerprint = compute_digest("image", "text", png, "NULL")[:12]
    assert filter_recorded_rows(rows, recorded_fingerprint) == rows[:1]


@pytest.mark.parametrize(("disk_form", "cell_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_path_matches_either_unicode_form(path, png, disk_form, cell_form):
    write_files(path.parent, {"été/" + unicodedata.normalize(disk_form, "café.png"): png})
    path.write_text(unicodedata.normalize(cell_form, "label,image\na,été/café.png"))
    assert read_manifest(path)[0].read_raw("image") == png


def test_unused_media_column_is_logged(path, caplog):
    path.write_text("label,text,image_path,clip_url,site\na,b,1.png,https://a.example/1,a.example")
    read_manifest(path)
    assert "--image-column 'image_path'" in caplog.text and "--video-column" in caplog.text
    assert len(caplog.messages) == 2
    caplog.clear()
    read_manifest(path, ManifestOptions({"image": ["image_path"]}))
    assert "--image-column" not in caplog.text
