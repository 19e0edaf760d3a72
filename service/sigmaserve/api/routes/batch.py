"""`POST /predict/batch`."""

from fastapi import APIRouter, Request, Response

from sigmafuse.core.errors import InputError, TooLargeError
from sigmaserve.api.body.batch import build_openapi_batch_body, read_batch
from sigmaserve.api.middleware.access_log import MODALITIES_KEY, report_failure
from sigmaserve.api.problems import create_input_problem
from sigmaserve.runtime.batch import run_batch
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.runtime.service import Service
from sigmaserve.schemas import BatchFailure, BatchResponse

_MAX_RESPONSE_BYTES = 128 * 2**20


class ResponseSizeLimit:
    """A small batch request can ask for gigabytes, as items times subsets times labels."""

    def __init__(self) -> None:
        self._size = 0

    def add_bytes(self, size: int) -> None:
        self._size += size
        if self._size > _MAX_RESPONSE_BYTES:
            raise TooLargeError(
                "body",
                f"the response would exceed the limit of {_MAX_RESPONSE_BYTES:,} bytes; "
                "send fewer items, or shorten each result with top_k and include",
            )


def add_batch_route(router: APIRouter, service: Service) -> None:
    @router.post(
        "/predict/batch", openapi_extra=build_openapi_batch_body(), response_model=BatchResponse
    )
    async def predict_batch(http_request: Request) -> Response:
        """Return the response of `/predict`, or an error, for each item.

        The fields beside `items` are defaults for every item.
        """
        items = await read_batch(http_request, service.settings.limits)
        http_request.scope[MODALITIES_KEY] = "batch"
        results, size_limit = [b""] * len(items), ResponseSizeLimit()

        def store_result(index: int, outcome: ResponseBuilder | Exception) -> None:
            """Serialize at once, which frees the item's decoded media."""
            item_id = items[index].id
            if isinstance(outcome, ResponseBuilder):
                result = outcome.build_batch_prediction(item_id).model_dump_json()
            elif isinstance(outcome, InputError):
                result = BatchFailure(
                    id=item_id, error=create_input_problem(outcome)
                ).model_dump_json()
            else:
                problem = report_failure(http_request.scope, outcome)
                service.watchdog.request_self_test()
                result = BatchFailure(id=item_id, error=problem).model_dump_json()
            results[index] = result.encode()
            size_limit.add_bytes(len(results[index]))

        with service.models.lease_predictors() as predictors:
            requests = [item.request for item in items]
            await run_batch(service.pipeline, predictors, requests, store_result)
        return Response(b'{"results":[%b]}' % b",".join(results), media_type="application/json")
