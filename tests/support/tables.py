"""Writes tables in each format for the tests of the table readers."""

import csv
import json

import openpyxl
import pyarrow.parquet

from sigmafuse.data.manifest import read_manifest
from sigmafuse.data.options import ManifestOptions


def write_label_table(path, labels, repetitions=1):
    """Write a CSV or JSON Lines table that has `labels`, with a distinct text in each row."""
    rows = [
        {"label": label, "text": f"hot {path.stem} {index}"}
        for index, label in enumerate(labels * repetitions)
    ]
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
    return path


def write_parquet(path, features=None, **columns):
    """`features` is the Hugging Face description of the columns."""
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)
    return path


def create_workbook(**rows_by_title):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def write_files(directory, contents_by_path):
    for name, content in contents_by_path.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def read_labels(path, **options):
    return [row.labels for row in read_manifest(path, ManifestOptions(**options))]


def read_texts(path, **options):
    return [row.cells.get("text") for row in read_manifest(path, ManifestOptions(**options))]
