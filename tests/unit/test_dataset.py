"""Loading a dataset: its splits, groups and sound tracks."""

from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from examples.shapes import write_manifest
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.rows import Row, RowLocation
from sigmafuse.data.splits import assign_splits, group_related_rows
from tests.support.media import create_chirp, create_sliding_square, encode_video


def test_sound_tracks_become_audio_unless_video_sound_is_false(tmp_path, caplog):
    rows = []
    for index in range(24):
        waveform = (create_chirp(16_000, 0.2), 16_000) if index % 4 else None
        (tmp_path / f"{index}").write_bytes(
            encode_video(create_sliding_square(2, top=index), audio=waveform)
        )
        rows.append({"label": "ab"[index % 2] if index else "rare", "video": index})
    path = write_manifest(tmp_path / "manifest.csv", rows)
    dataset = load_dataset(path)
    audio_row_numbers = [
        row.location.number
        for split_rows in dataset.splits.values()
        for row in split_rows
        if "audio" in row.cells
    ]
    assert sorted(audio_row_numbers) == [index + 2 for index in range(24) if index % 4]
    assert "fewer than 5 training rows, and may be predicted poorly: 'rare' (1)" in caplog.text
    assert load_dataset(path, ManifestOptions(video_sound=False)).modalities == ["video"]


def test_explicit_splits_are_kept_and_missing_splits_come_from_train(tmp_path, caplog):
    rows = [
        {"label": "ab"[index % 2], "text": f"{index}", "split": "test" if index < 20 else "train"}
        for index in range(220)
    ]
    rows.append({"label": "a", "text": "0", "split": "train"})
    splits = load_dataset(write_manifest(tmp_path / "manifest.csv", rows)).splits
    assert [row.location.number for row in splits["test"]] == list(range(2, 22))
    assert {name: len(rows) for name, rows in splits.items()} == {
        "train": 151,
        "val": 20,
        "calibration": 30,
        "test": 20,
    }
    assert abs(sum(row.labels == ("a",) for row in splits["calibration"]) - 15) <= 1
    assert "row 2 of manifest.csv (test), row 222 of manifest.csv (train)" in caplog.text


@given(
    cells=st.lists(
        st.tuples(st.sampled_from("aaaabbbc"), st.integers(-200, 40), st.integers(0, 999)),
        min_size=60,
        max_size=120,
    ),
    seed=st.integers(0, 9),
)
def test_splits_keep_every_row_and_never_separate_groups_or_duplicates(cells, seed):
    rows = [
        Row(
            RowLocation(Path(), number),
            (label,),
            {},
            str(group) if group > 0 else "",
            "",
            str(content),
        )
        for number, (label, group, content) in enumerate(cells)
    ]
    rows += [
        Row(RowLocation(Path(), -number), ("a",), {}, "", "", f"unique {number}")
        for number in range(1, 30)
    ]
    splits = assign_splits(group_related_rows(rows), seed)
    assert Counter(
        row.location.number for split_rows in splits.values() for row in split_rows
    ) == Counter(row.location.number for row in rows)
    assert {row.labels for row in splits["train"]} == {row.labels for row in rows}
    split_by_key = {}
    for split, split_rows in splits.items():
        for row in split_rows:
            assert split_by_key.setdefault(("fingerprint", row.fingerprint), split) == split
            assert not row.group or split_by_key.setdefault(("group", row.group), split) == split
