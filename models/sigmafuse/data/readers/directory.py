"""Reads a directory of files as a table, with one subdirectory for each label."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from sigmafuse.core.errors import ManifestError
from sigmafuse.core.storage import compute_digest
from sigmafuse.data.file_types import infer_modality
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.readers.base import Record, Table
from sigmafuse.data.readers.text_source import open_text_source
from sigmafuse.data.rows import normalize_split

_TEXT_FILE = "text_file"  # the column with the path of the file that `text` was read from
_SYSTEM_NAMES = ("__macosx", "@eadir", "desktop.ini", "thumbs.db")

_Sample = dict[str, Path]  # paths relative to the table's directory, by modality


def read_directory(directory: Path, label_key: str, options: ManifestOptions) -> Table:
    """List the files once. Text files are read when `read_records` reaches them."""
    samples, ignored_paths = _group_files(_list_files(directory))
    if not samples:
        raise ManifestError(
            f"{directory} is not a file; list the samples in a table, or put image, audio, "
            "video or .txt files in one subdirectory for each label"
        )
    parent_names = [next(iter(sample.values())).parts[:-1] for sample in samples]
    top_names = {names[0] for names in parent_names if names}
    has_splits = bool(top_names) and all(map(normalize_split, top_names))
    warnings = []
    if ignored_paths:
        warnings.append(
            f"{len(ignored_paths):,} files are ignored, because their suffix is not that of an "
            f"image, audio, video or text file; the first is {ignored_paths[0]}"
        )
    if not has_splits and any(len(names) > 1 for names in parent_names):
        warnings.append(
            "the first level of subdirectories gives the labels, although files are nested "
            "deeper; if that level holds splits, name them train, val and test"
        )
    directory_keys = ["split", label_key] if has_splits else [label_key]
    modalities = sorted({modality for sample in samples for modality in sample})
    column_keys = [*modalities, *[_TEXT_FILE] * ("text" in modalities), *directory_keys]

    def read_records(keys: Collection[str] | None = None) -> Iterator[Record]:
        for number, (sample, names) in enumerate(zip(samples, parent_names, strict=True), start=1):
            cells: dict[str, object] = {**sample, **dict(zip(directory_keys, names, strict=False))}
            if label_key in cells:
                cells[label_key] = [cells[label_key]]  # a list item is never a null marker
            parse_error = ""
            if "text" in sample:
                cells[_TEXT_FILE] = cells.pop("text")
                if keys is None or "text" in keys:
                    try:
                        cells["text"] = _read_text(directory / sample["text"], options)
                    except ManifestError as error:
                        parse_error = str(error)
            yield Record(number, cells, parse_error)

    column_names = {key: key for key in column_keys}
    return Table(
        column_names,
        (),
        len(samples),
        False,
        read_records,
        allows_unlabeled_rows=True,
        warnings=warnings,
    )


def compute_directory_digest(directory: Path) -> str:
    """Return a hash of the names of the samples' files, and of the content of the text files."""
    parts: list[bytes | Path] = []
    for path in _list_files(directory):
        if modality := infer_modality(path.name):
            parts.append(bytes(path))
            if modality == "text" and (directory / path).is_file():
                parts.append(directory / path)
    return compute_digest(*parts)


def _list_files(
    root: Path, relative_path: Path = Path(), ancestors: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield the sorted relative paths of all visible files, following links except in a cycle."""
    directory = root / relative_path
    resolved_path = directory.resolve()
    if any(ancestor.is_relative_to(resolved_path) for ancestor in ancestors):
        return
    try:
        children = sorted(directory.iterdir())
    except OSError as error:
        raise ManifestError(f"cannot read {directory}: {error.strerror}") from error
    for child in children:
        if child.name.startswith(".") or child.name.lower() in _SYSTEM_NAMES:
            continue
        if child.is_dir():
            yield from _list_files(root, relative_path / child.name, [*ancestors, resolved_path])
        else:
            yield relative_path / child.name


def _group_files(paths: Iterable[Path]) -> tuple[list[_Sample], list[Path]]:
    """Return the samples, and the paths that have no modality.

    Files of different modalities whose paths differ only in the suffix form one sample.
    """
    samples_by_stem: defaultdict[Path, list[_Sample]] = defaultdict(list)
    ignored_paths = []
    for path in paths:
        if not (modality := infer_modality(path.name)):
            ignored_paths.append(path)
        elif (samples := samples_by_stem[path.with_suffix("")]) and modality not in samples[-1]:
            samples[-1][modality] = path
        else:
            samples.append({modality: path})
    return [sample for samples in samples_by_stem.values() for sample in samples], ignored_paths


def _read_text(path: Path, options: ManifestOptions) -> str:
    limit = options.limits.max_text_characters
    if not path.is_file():
        raise ManifestError(f"{path} is not a regular file")
    with open_text_source(path, options.encoding).open_text() as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise ManifestError(f"{path} has more characters than the limit of {limit:,}")
    return text
