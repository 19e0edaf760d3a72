"""The part of `predict_batch` that the three clients share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from sigmafuse.core.batching import split_into_batches
from sigmafuse.core.errors import InputError, SigmafuseError
from sigmaserve.client.fields import RequestFields, build_request
from sigmaserve.schemas import PredictRequest, PredictResponse

BatchOutcome = PredictResponse | SigmafuseError
# Several requests are short texts with the same `batch_key`. An error stands for one invalid item.
Chunk = Sequence[PredictRequest] | InputError


def build_chunks(items: Iterable[RequestFields], defaults: RequestFields) -> Iterator[Chunk]:
    """Read `items` lazily. Raise `InputError` if `defaults` is invalid."""
    default_request = build_request(defaults)
    requests = (_build_item(item, default_request) for item in items)
    for batch in split_into_batches(
        requests, lambda item: None if isinstance(item, InputError) else item.batch_key
    ):
        valid_requests = [item for item in batch if isinstance(item, PredictRequest)]
        yield batch[0] if isinstance(batch[0], InputError) else valid_requests


def predict_chunks(
    predict_chunk: Callable[[Sequence[PredictRequest]], Sequence[BatchOutcome]],
    chunks: Iterable[Chunk],
    thread_count: int,
) -> list[BatchOutcome]:
    """Return the outcomes in order. Only a few chunks per thread are in memory at a time."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        outcomes = pool.map(
            lambda chunk: [chunk] if isinstance(chunk, InputError) else predict_chunk(chunk),
            chunks,
            buffersize=2 * thread_count,
        )
        return list(chain.from_iterable(outcomes))
    finally:
        pool.shutdown(cancel_futures=True)


def _build_item(item: RequestFields, defaults: PredictRequest) -> PredictRequest | InputError:
    if not isinstance(item, Mapping):
        return InputError("items", f"expected a dict of request fields, not {type(item).__name__}")
    try:
        return build_request(item).with_defaults(defaults)
    except InputError as error:
        return error.with_traceback(None)  # the stack frames would keep the item's files in memory
