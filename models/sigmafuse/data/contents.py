"""Decodes every input of a manifest once, so that an invalid file fails before training starts."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import InputError
from sigmafuse.core.progress import track_progress
from sigmafuse.core.storage import compute_digest
from sigmafuse.data.rows import Cell, Row, RowProblem
from sigmafuse.data.spool import SpooledFile
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.selection import ModalitySelector
from sigmafuse.modalities.video.sound_track import decode_sound_track

logger = logging.getLogger(__name__)

_MIN_SOUND_TRACKS = 10  # to train the audio modality, if the manifest has no other audio


class _RowCheck(NamedTuple):
    error_messages: list[str]
    has_sound_track: bool
    row: Row  # with its fingerprints, unless it has errors


def check_contents(
    rows: Sequence[Row],
    selector: ModalitySelector,
    problems: list[RowProblem],
    has_audio: bool = False,
) -> list[Row]:
    """Return the valid `rows` with their fingerprints, and append the errors to `problems`.

    A video's sound track becomes the row's audio where `selector` allows it. That requires at
    least 10 sound tracks, unless some row has an audio file or `has_audio` is true.
    """
    valid_rows, sound_track_locations = [], set()
    with ThreadPoolExecutor(get_core_count()) as pool:
        # Checking a text takes less time than dispatching it to a thread.
        has_files = any(MODALITIES[name].is_file for row in rows for name in row.cells)
        checks = (pool.map if has_files else map)(partial(_check_row, selector), rows)
        for row, check in zip(track_progress(rows, "Checking the manifest"), checks, strict=True):
            problems += [(row.location, message) for message in check.error_messages]
            if not check.error_messages:
                valid_rows.append(check.row)
            if check.has_sound_track:
                sound_track_locations.add(row.location)
    if problems or not sound_track_locations:
        return valid_rows
    has_audio = has_audio or any("audio" in row.cells for row in rows)
    if len(sound_track_locations) < _MIN_SOUND_TRACKS and not has_audio:
        logger.warning(
            "only %d videos have a sound track, and training on audio needs at least %d",
            len(sound_track_locations),
            _MIN_SOUND_TRACKS,
        )
        return valid_rows
    logger.info(
        "In %s rows, the video's sound track is the audio (see --no-video-sound)",
        f"{len(sound_track_locations):,}",
    )
    return [
        replace(row, cells={**row.cells, "audio": row.cells["video"]})
        if row.location in sound_track_locations
        else row
        for row in valid_rows
    ]


def _check_row(selector: ModalitySelector, row: Row) -> _RowCheck:
    error_messages, has_sound_track = [], False
    for modality in row.cells:
        try:
            row.decode(modality)
            if modality == "video" and selector.uses_sound_track(row.cells):
                video = cast(bytes, row.read_raw(modality))
                has_sound_track = decode_sound_track(video, row.limits) is not None
        except InputError as error:
            error_messages.append(row.describe_error(error))
    if not error_messages:
        row = replace(row, fingerprint=_compute_fingerprint(row.cells))
        if row.text_with_nulls:
            cells = {**row.cells, "text": row.text_with_nulls}
            ordered_cells = {name: cells[name] for name in MODALITIES if name in cells}
            row = replace(row, fingerprint_with_nulls=_compute_fingerprint(ordered_cells))
    return _RowCheck(error_messages, has_sound_track, row)


def _compute_fingerprint(cells: Mapping[str, Cell]) -> str:
    """An embedded file has the same fingerprint as a file on disk with the same content."""
    parts = (
        cell.read_bytes() if isinstance(cell, SpooledFile) else cell for cell in cells.values()
    )
    return compute_digest(*cells, *parts)
