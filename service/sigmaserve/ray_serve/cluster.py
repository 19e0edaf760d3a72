"""Starts or joins a Ray cluster, and keeps the replicas running on it."""

import logging
import math
import os
import secrets
import signal
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from sigmafuse.builtin.resolve import is_builtin
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.storage import get_cache_directory
from sigmaserve.runtime.loading import resolve_bundles
from sigmaserve.settings import Settings

logger = logging.getLogger(__name__)

_APPLICATION_NAME = "sigmaserve"
# Ray's access log is off, because the application logs each request.
_LOGGING_CONFIG = {"enable_access_log": False, "log_level": "WARNING"}
# Ray forwards this many extra requests, so that a full replica can send 503s and answer probes.
_REQUEST_HEADROOM = 16


@dataclass(frozen=True)
class Scaling:
    min_replicas: int
    max_replicas: int
    cpus: float  # per replica
    gpus: float  # per replica
    target_requests: int  # in progress per replica, above which Ray adds replicas
    address: str | None  # of a running cluster; `None` starts one on this machine


def _check_options(settings: Settings, scaling: Scaling) -> None:
    if find_spec("ray") is None:
        raise SigmafuseError("Ray is not installed; install sigmaserve with the `ray` extra")
    if scaling.min_replicas > scaling.max_replicas:
        raise SigmafuseError(
            f"--min-replicas ({scaling.min_replicas}) is above "
            f"--max-replicas ({scaling.max_replicas})"
        )
    if not settings.port:
        raise SigmafuseError("--port is 0, but Ray Serve needs a fixed port")
    settings.check_network_exposure()
    if scaling.address and not (settings.api_key or settings.no_auth):
        raise SigmafuseError(
            "with --ray-address, the cluster decides where Ray Serve listens and may ignore "
            "--host: set SIGMASERVE_API_KEY or --api-key-file, or accept that with --no-auth"
        )


def run_replicas(settings: Settings, scaling: Scaling) -> None:
    """Serve until SIGINT or SIGTERM arrives."""
    _check_options(settings, scaling)
    paths = [path if is_builtin(path) else path.absolute() for path in settings.bundle]
    settings = settings.model_copy(update={"bundle": paths})
    if not scaling.address:
        # This builds the built-in bundle once for all replicas, and reports a bad path directly.
        resolve_bundles(paths)
    with _connect_to_cluster(scaling):
        from ray import serve

        stop_event = Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        serve.start(
            http_options={
                "host": settings.host,
                "port": settings.port,
                "keep_alive_timeout_s": settings.keep_alive_seconds,
            },
            logging_config=_LOGGING_CONFIG,
        )
        try:
            serve.run(_build_application(settings, scaling), name=_APPLICATION_NAME)
            logger.info(
                "Serving %d replicas on Ray at %s",
                scaling.min_replicas,
                settings.format_url(settings.port),
            )
            stop_event.wait()
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise SigmafuseError(f"the replicas did not start: {cause}") from error
        finally:
            serve.delete(_APPLICATION_NAME)  # waits for requests in progress


def _build_application(settings: Settings, scaling: Scaling) -> Any:
    import ray
    from ray import serve

    from sigmaserve.ray_serve.coordinator import ReplicaCoordinator
    from sigmaserve.ray_serve.replica import Replica

    deployment: Any = serve.deployment(
        serve.ingress()(Replica),
        ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus},
        autoscaling_config={
            "min_replicas": scaling.min_replicas,
            "max_replicas": scaling.max_replicas,
            "target_ongoing_requests": scaling.target_requests,
        },
        max_ongoing_requests=settings.get_max_requests() + _REQUEST_HEADROOM,
        max_queued_requests=settings.get_max_requests(),
        graceful_shutdown_timeout_s=settings.deadline_seconds,
        health_check_period_s=2,
        logging_config=_LOGGING_CONFIG,
    )
    coordinator = ray.remote(ReplicaCoordinator).options(num_cpus=0, max_restarts=-1).remote()
    return deployment.bind(settings, coordinator, math.ceil(scaling.cpus))


@contextmanager
def _connect_to_cluster(scaling: Scaling) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with TemporaryDirectory() as home_directory:
        if not scaling.address:
            _isolate_local_cluster(Path(home_directory))
        import ray  # Ray reads the environment variables on import

        if scaling.address:
            ray.init(scaling.address)
        else:
            # An explicit TPU count stops Ray from querying a cloud metadata server for it.
            ray.init(
                "local", num_cpus=get_core_count(), resources={"TPU": 0}, include_dashboard=False
            )
        try:
            if not scaling.address:
                _check_resources(scaling, ray.cluster_resources())
            yield
        finally:
            ray.shutdown()


def _check_resources(scaling: Scaling, resources: Mapping[str, float]) -> None:
    for resource, per_replica in (("CPU", scaling.cpus), ("GPU", scaling.gpus)):
        required, available = per_replica * scaling.min_replicas, resources.get(resource, 0)
        if required > available:
            raise SigmafuseError(
                f"--min-replicas {scaling.min_replicas} with --replica-{resource.lower()}s "
                f"{per_replica:g} needs {required:g} {resource}s, "
                f"but this machine has {available:g}"
            )


def _isolate_local_cluster(home_directory: Path) -> None:
    """Restrict Ray to loopback with a token, and stop it from querying cloud metadata servers.

    By default, Ray's ports execute code for anyone on the network. Ray sends the metadata queries
    even with usage statistics off, unless the home directory has a cluster configuration file.
    """
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {
        "SIGMASERVE_CACHE_DIR": str(get_cache_directory().absolute()),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(home_directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # selects loopback on every operating system
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
