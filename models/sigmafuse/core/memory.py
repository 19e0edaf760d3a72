"""Limits the memory that the decoded inputs of concurrent requests take together.

A compressed file's size says little about that, so each decoder reserves its estimate as soon as
it has read the file's header.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from threading import Condition
from typing import Protocol

from sigmafuse.core.cancellation import raise_if_cancelled

_SMALL_RESERVATION_BYTES = 8 * 2**20  # a request within this size is not counted, and never waits
_POLL_INTERVAL_SECONDS = 0.5
_request_ids = count()
_reserve: ContextVar[Callable[[str, int], None] | None] = ContextVar("reserve", default=None)


class Budget(Protocol):
    def resize_reservation(self, key: Hashable, size: int) -> None:
        """Set the reservation `key` to `size` bytes. Only growing it may wait."""

    def release_reservation(self, key: Hashable) -> None: ...


def reserve_memory(input_name: str, size: int) -> None:
    """Set the bytes that an input of the current request needs, and wait until they are free.

    Outside `track_memory`, this does nothing.
    """
    if reserve := _reserve.get():
        reserve(input_name, size)


@contextmanager
def track_memory(budget: Budget) -> Iterator[None]:
    """Hold the memory that `reserve_memory` reserves in this context until the block ends."""
    key, is_counted = next(_request_ids), False
    size_by_input: dict[str, int] = {}

    def reserve(input_name: str, size: int) -> None:
        nonlocal is_counted
        size_by_input[input_name] = size
        total = sum(size_by_input.values())
        if is_counted or total > _SMALL_RESERVATION_BYTES:
            is_counted = True
            budget.resize_reservation(key, total)

    token = _reserve.set(reserve)
    try:
        yield
    finally:
        _reserve.reset(token)
        if is_counted:
            budget.release_reservation(key)


class MemoryBudget:
    """Grants memory in the order of the requests for it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._condition = Condition()
        self._size_by_key: dict[Hashable, int] = {}
        self._waiting_keys: list[Hashable] = []

    def get_reserved_bytes(self) -> int:
        with self._condition:
            return sum(self._size_by_key.values())

    def resize_reservation(self, key: Hashable, size: int) -> None:
        with self._condition:
            if (growth := size - self._size_by_key.get(key, 0)) > 0:
                self._wait_for_memory(key, growth)
            self._size_by_key[key] = size
            self._condition.notify_all()

    def release_reservation(self, key: Hashable) -> None:
        with self._condition:
            self._size_by_key.pop(key, None)
            self._condition.notify_all()

    def _wait_for_memory(self, key: Hashable, size: int) -> None:
        self._waiting_keys.append(key)
        self._condition.notify_all()  # the first in the queue may be waiting for this request
        try:
            while self._waiting_keys[0] != key or not self._can_grant(size):
                self._condition.wait(_POLL_INTERVAL_SECONDS)
                raise_if_cancelled()
        finally:
            self._waiting_keys.remove(key)

    def _can_grant(self, size: int) -> bool:
        """Exceed the budget only if no running request could free any of it."""
        return self.get_reserved_bytes() + size <= self._max_bytes or all(
            key in self._waiting_keys for key in self._size_by_key
        )
