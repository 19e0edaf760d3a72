"""One Ray Serve replica, which runs the same application as `sigmaserve serve`."""

import asyncio
import os
import uuid
from contextlib import suppress
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayError
from ray.serve._private import replica as ray_replica

from sigmafuse.core.errors import SigmafuseError
from sigmaserve.api.app import create_app
from sigmaserve.runtime.service import StandaloneService
from sigmaserve.settings import Settings
from sigmaserve.telemetry.logs import configure_json_logging

_SYNC_INTERVAL_SECONDS = 1.0


class _ReplicaService(StandaloneService):
    def __init__(self, settings: Settings, coordinator: Any) -> None:
        self._coordinator = coordinator
        self._replica_id = serve.get_replica_context().replica_id.unique_id
        # This is read before the model loads, so that a reload during loading is not missed.
        self._reload_id = ray.get(coordinator.report_metrics.remote(self._replica_id, []))
        super().__init__(settings)

    async def reload_model(self) -> None:
        """The other replicas reload only after this one has verified the bundle."""
        await super().reload_model()
        self._reload_id = uuid.uuid4().hex
        await self._coordinator.announce_reload.remote(self._reload_id)

    async def scrape_metrics(self) -> bytes:
        await self._report_metrics()
        exposition: bytes = await self._coordinator.scrape_metrics.remote()
        return exposition

    async def run_background_tasks(self) -> None:
        await asyncio.gather(super().run_background_tasks(), self._sync_with_coordinator())

    async def _sync_with_coordinator(self) -> None:
        while True:
            # Ray restarts a failed coordinator, and the registry logs a refused reload.
            with suppress(RayError, SigmafuseError):
                if (reload_id := await self._report_metrics()) not in ("", self._reload_id):
                    self._reload_id = reload_id
                    await super().reload_model()
            await asyncio.sleep(_SYNC_INTERVAL_SECONDS)

    async def _report_metrics(self) -> str:
        """Return the id of the latest reload."""
        families = list(self.metrics.registry.collect())
        reload_id: str = await self._coordinator.report_metrics.remote(self._replica_id, families)
        return reload_id


class Replica:
    def __init__(self, settings: Settings, coordinator: Any, core_count: int) -> None:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(core_count)
        configure_json_logging()
        _bind_grpc_to_node_address()
        self._service = _ReplicaService(settings, coordinator)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def check_health(self) -> None:
        """Ray replaces the replica if this raises an exception."""
        if fatal_error := self._service.watchdog.fatal_error:
            raise SigmafuseError(fatal_error)


def _bind_grpc_to_node_address() -> None:
    """Ray opens each replica's internal port on every interface, and has no setting for that."""
    module: Any = ray_replica
    host, add_port = ray.util.get_node_ip_address(), module.add_port_to_grpc_server
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    module.add_port_to_grpc_server = lambda server, _: add_port(server, address)
