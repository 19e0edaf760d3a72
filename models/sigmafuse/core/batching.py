"""Splits items into batches, and runs a batch so that one bad item fails alone."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import batched, groupby

MAX_TEXT_BATCH_SIZE = 64  # large enough that texts of similar length can share an encoder batch


def split_into_batches[Item](
    items: Iterable[Item], get_key: Callable[[Item], Hashable]
) -> Iterator[Sequence[Item]]:
    """Batch consecutive items with equal keys. An item whose key is `None` is a batch by itself."""
    for key, group in groupby(items, get_key):
        yield from batched(group, 1 if key is None else MAX_TEXT_BATCH_SIZE)


def run_isolating_failures[Item, Output](
    run_batch: Callable[[Sequence[Item]], Sequence[Output]], items: Sequence[Item]
) -> list[Output | Exception]:
    """Return each item's output, or the exception that `run_batch` raises for that item alone.

    A failed batch is halved, which also completes a batch that is too large for memory.
    """
    try:
        return list(run_batch(items))
    except Exception as error:
        if len(items) == 1:
            return [error]
    halves = (items[: len(items) // 2], items[len(items) // 2 :])
    return [outcome for half in halves for outcome in run_isolating_failures(run_batch, half)]
