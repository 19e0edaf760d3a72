"""Reads Parquet files."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.readers.base import (
    Record,
    Table,
    assign_column_keys,
    find_repeated_keys,
    to_column_key,
)

_MAX_ROWS_PER_BATCH = 256
_TARGET_BATCH_BYTES = 16 * 2**20  # rows with embedded files are large
_BUFFER_BYTES = 2**20


def read_parquet(path: Path) -> Table:
    """Read only the file's metadata. A corrupt data page raises once `read_records` reaches it."""
    with _open_parquet_file(path) as file:
        names, row_count = file.schema_arrow.names, file.metadata.num_rows
        class_names = _read_class_names(file.schema_arrow.metadata or {})
        batch_size = _select_batch_size(file.metadata)

    def read_records(keys: Collection[str] | None = None) -> Iterator[Record]:
        selected_names = None
        if keys is not None:
            selected_names = [name for name in dict.fromkeys(names) if to_column_key(name) in keys]
        with _open_parquet_file(path) as file:
            batches = file.iter_batches(batch_size, columns=selected_names, use_threads=False)
            rows = chain.from_iterable(
                batch.rename_columns(list(assign_column_keys(batch.schema.names))).to_pylist()
                for batch in batches
            )
            for number, cells in enumerate(rows, start=1):
                yield Record(number, cells)

    return Table(
        column_names=assign_column_keys(names),
        repeated_keys=find_repeated_keys(names),
        row_count=row_count,
        has_malformed_rows=False,
        read_records=read_records,
        class_names=class_names,
    )


def _select_batch_size(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_sizes = [group.total_byte_size // group.num_rows for group in groups if group.num_rows]
    return max(1, min(_MAX_ROWS_PER_BATCH, _TARGET_BATCH_BYTES // max([1, *row_sizes])))


def _read_class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names of each Hugging Face ClassLabel column, or of a list of them, by key."""
    class_names = {}
    # Other writers have no such metadata, and their indices are the labels.
    with suppress(LookupError, ValueError, TypeError, AttributeError):
        for name, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel" and item.get("names"):
                class_names[to_column_key(name)] = list(map(str, item["names"]))
    return class_names


@contextmanager
def _open_parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # imported lazily, because the import is slow

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ManifestError(f"{path} is a Parquet file that is corrupt or truncated") from error
