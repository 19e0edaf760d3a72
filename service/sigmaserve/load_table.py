"""Counts the admitted requests of all workers in shared memory."""

from copy import copy
from ctypes import c_int64
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray
from typing import Self


class Load(IntEnum):
    REQUESTS = 0
    SMALL_REQUESTS = 1
    BODY_BYTES = 2


class LoadTable:
    """Each worker writes only its own row, so there is no lock that a dead worker could hold."""

    def __init__(self, worker_count: int = 1) -> None:
        self._counters = RawArray(c_int64, worker_count * len(Load))
        self.worker_index = 0

    def select_worker(self, worker_index: int) -> Self:
        """Return a view of the same counters that writes the row of `worker_index`."""
        view = copy(self)
        view.worker_index = worker_index
        return view

    def add_load(self, load: Load, amount: int) -> None:
        self._counters[self.worker_index * len(Load) + load] += amount

    def get_worker_load(self, load: Load) -> int:
        return int(self._counters[self.worker_index * len(Load) + load])

    def get_total_load(self, load: Load) -> int:
        return int(sum(self._counters[load :: len(Load)]))

    def clear_worker(self) -> None:
        for load in Load:
            self.add_load(load, -self.get_worker_load(load))
