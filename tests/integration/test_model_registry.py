"""A retired model is closed and freed, but only after its last use."""

import asyncio
import gc
import weakref
from threading import Event

import pytest

from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmaserve.load_table import LoadTable
from sigmaserve.runtime.admission import AdmissionController
from sigmaserve.runtime.registry import ModelRegistry
from sigmaserve.runtime.watchdog import Watchdog
from sigmaserve.settings import Settings
from sigmaserve.telemetry.metrics import Metrics
from tests.support.helpers import FORMAT_3


@pytest.fixture
def models():
    options = ModelOptions(device="cpu")
    registry = ModelRegistry(lambda: {"only": open_predictor(FORMAT_3, options)})
    yield registry
    registry.close()


def is_closed(predictors):
    try:
        predictors["only"].predict(text="hot")
    except RuntimeError:
        return True
    return False


async def wait_until_async(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


def test_retired_model_is_closed_after_its_last_lease(models):
    async def run_scenario():
        with models.lease_predictors() as retired:
            with models.lease_predictors():
                await models.reload_models()
            assert not is_closed(retired)
        assert is_closed(retired)
        with models.lease_predictors() as current:
            pass
        assert not is_closed(current)

    asyncio.run(run_scenario())


def test_retired_model_is_freed_without_automatic_garbage_collection(models):
    async def run_scenario():
        graph_reference = weakref.ref(models.get_predictors()["only"].engine.encoders["text"].graph)
        await models.reload_models()
        await wait_until_async(lambda: graph_reference() is None)

    gc.disable()
    try:
        asyncio.run(run_scenario())
    finally:
        gc.enable()


def test_reload_during_self_test_keeps_process_healthy(models, monkeypatch):
    self_test_started, reload_finished = Event(), Event()
    run_self_test = Predictor.run_self_test

    def run_self_test_after_reload(predictor):
        self_test_started.set()
        assert reload_finished.wait(30)
        return run_self_test(predictor)

    async def run_scenario():
        retired = models.get_predictors()
        watchdog = Watchdog(
            models, AdmissionController(Settings(), Metrics(), LoadTable()), stuck_seconds=60
        )
        watchdog.request_self_test()
        monitor_task = asyncio.create_task(watchdog.monitor_health())
        await wait_until_async(self_test_started.is_set)
        await models.reload_models()
        assert not is_closed(retired)
        reload_finished.set()
        await wait_until_async(lambda: is_closed(retired))
        assert watchdog.fatal_error is None
        monitor_task.cancel()

    monkeypatch.setattr(Predictor, "run_self_test", run_self_test_after_reload)
    asyncio.run(run_scenario())
