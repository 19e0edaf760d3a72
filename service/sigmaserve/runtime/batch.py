"""Runs the items of one batch request concurrently, with a bounded number in memory."""

from collections.abc import Callable, Sequence

import anyio
import anyio.lowlevel

from sigmafuse.core.batching import MAX_TEXT_BATCH_SIZE
from sigmafuse.core.cancellation import RequestCancelledError
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import InputError
from sigmaserve.runtime.pipeline import Pipeline
from sigmaserve.runtime.registry import Predictors, select_predictor
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.schemas import PredictRequest

_FILE_ITEMS_PER_CORE = 2  # one is decoded while the other is encoded


async def run_batch(
    pipeline: Pipeline,
    predictors: Predictors,
    requests: Sequence[PredictRequest | InputError],
    on_outcome: Callable[[int, ResponseBuilder | Exception], None],
) -> None:
    """Call `on_outcome` with each request's index, and its result or error, in any order.

    An exception from `on_outcome` stops the batch, and is raised when the running items have ended.
    """
    pending = enumerate(requests)
    file_semaphore = anyio.Semaphore(_FILE_ITEMS_PER_CORE * get_core_count())
    fatal_errors: list[Exception] = []

    async def run_item(request: PredictRequest | InputError) -> ResponseBuilder | Exception:
        if isinstance(request, InputError):
            return request
        try:
            predictor = select_predictor(predictors, request.model)
            if request.batch_key is not None:
                return await pipeline.run_request(predictor, request)
            async with file_semaphore:
                return await pipeline.run_request(predictor, request)
        except RequestCancelledError:
            raise
        except Exception as error:
            return error

    async def run_pending_items() -> None:
        try:
            for index, request in pending:
                await anyio.lowlevel.checkpoint_if_cancelled()
                on_outcome(index, await run_item(request))
        except Exception as error:  # the task group would wrap it in an `ExceptionGroup`
            fatal_errors.append(error)
            task_group.cancel_scope.cancel()

    async with anyio.create_task_group() as task_group:
        for _ in range(min(len(requests), MAX_TEXT_BATCH_SIZE)):
            task_group.start_soon(run_pending_items)
    if fatal_errors:
        raise fatal_errors[0]
