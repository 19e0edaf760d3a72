"""Selects the packets that a video displays at evenly spaced sample times."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sigmafuse.modalities.container.tracks import Timeline

_SAMPLE_TIME_COUNT = 8


class SampledPacket(NamedTuple):
    track_index: int
    packet_index: int
    seconds: float  # the packet's timestamp, from the start of the first track


def sample_packets(timelines: Sequence[Timeline]) -> list[SampledPacket]:
    """Return the packet that is displayed at the midpoint of each equal interval of the clip."""
    display_orders = [_sort_displayed_packets(timeline) for timeline in timelines]
    starts = [0.0, *accumulate(map(_compute_seconds, timelines, display_orders))]
    interval = starts.pop() / _SAMPLE_TIME_COUNT
    # With this offset, a midpoint on a frame boundary is unaffected by rounded timestamps.
    offset = min(0.002, interval / 4)
    samples = []
    for interval_index in range(_SAMPLE_TIME_COUNT):
        midpoint = (interval_index + 0.5) * interval + offset
        track_index = bisect_right(starts, midpoint) - 1
        timeline, display_order = timelines[track_index], display_orders[track_index]
        timestamp = timeline.start + int((midpoint - starts[track_index]) / timeline.time_base)
        position = bisect_right(display_order, timestamp, key=timeline.timestamps.__getitem__)
        packet_index = display_order[position - 1]
        seconds = float((timeline.timestamps[packet_index] - timeline.start) * timeline.time_base)
        samples.append(SampledPacket(track_index, packet_index, starts[track_index] + seconds))
    return samples


def _sort_displayed_packets(timeline: Timeline) -> list[int]:
    displayed_indices = np.flatnonzero(timeline.is_displayed).tolist()
    return sorted(displayed_indices, key=timeline.timestamps.__getitem__)


def _compute_seconds(timeline: Timeline, display_order: Sequence[int]) -> float:
    """Many files do not store the duration of their last frame, so it is estimated."""
    timestamps = [timeline.timestamps[index] for index in display_order]
    frame_duration = float(np.median(np.diff(timestamps))) if len(timestamps) > 1 else 0
    end = max(timeline.end, timestamps[-1] + frame_duration)
    return float((end - timeline.start) * timeline.time_base)


def find_required_packets(timeline: Timeline, target_indices: Sequence[int]) -> set[int]:
    """Return the indices from the keyframe before each target packet up to that packet."""
    required_indices: set[int] = set()
    for target_index in target_indices:
        start_index, target_timestamp = target_index, timeline.timestamps[target_index]
        while start_index and not (
            timeline.is_keyframe[start_index]
            and timeline.timestamps[start_index] <= target_timestamp
        ):
            start_index -= 1
        required_indices.update(range(start_index, target_index + 1))
    return required_indices
