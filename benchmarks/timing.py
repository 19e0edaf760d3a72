"""Measures the wall-clock time of function calls."""

import time
from collections.abc import Callable
from statistics import median


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(repeat_count: int, *functions: Callable[[], object]) -> list[float]:
    """Return each function's median duration over `repeat_count` calls.

    The calls are interleaved, so that a temporary slowdown of the host affects every function.
    """
    rounds = [list(map(measure_seconds, functions)) for _ in range(repeat_count)]
    return [median(durations) for durations in zip(*rounds, strict=True)]
