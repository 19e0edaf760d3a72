"""The commands `sigmaserve serve` and `sigmaserve scale`."""

import sys

import click

from sigmafuse.core.errors import SigmafuseError
from sigmaserve.cli.command import SettingsCommand
from sigmaserve.cli.worker import run_child
from sigmaserve.settings import ScaleSettings, ServeSettings


@click.command(
    "serve",
    SettingsCommand,
    settings_class=ServeSettings,
    examples=[
        "sigmaserve serve",
        "sigmaserve serve --labels cat,dog,horse --port 8100",
        "sigmaserve serve shoes posters built-in",
        "sigmaserve serve my-model --host 0.0.0.0 --api-key-file key.txt",
    ],
)
def run_serve(settings: ServeSettings) -> None:
    """Serve one or several models over HTTP, with a playground at /.

    A request selects a model by name, and can override --labels, --task and --video-sound.
    """
    from sigmaserve.launcher.supervisor import run_server

    sys.exit(run_server(settings, run_child))


@click.command(
    "scale",
    SettingsCommand,
    settings_class=ScaleSettings,
    examples=[
        "sigmaserve scale my-model --min-replicas 2 --max-replicas 8",
        "sigmaserve scale my-model --replica-gpus 0.5",
    ],
)
def run_scale(settings: ScaleSettings) -> None:
    """Serve a model as Ray Serve replicas that scale with the load."""
    from sigmaserve.ray_serve.cluster import Scaling, run_replicas

    if not settings.replica_gpus and settings.device == "cuda":
        raise SigmafuseError(
            "--device cuda needs a fraction of a GPU for each replica, such as --replica-gpus 0.5"
        )
    device = "cuda" if settings.replica_gpus and settings.device != "cpu" else "cpu"
    scaling = Scaling(
        settings.min_replicas,
        settings.max_replicas,
        settings.replica_cpus,
        settings.replica_gpus,
        settings.target_requests,
        settings.ray_address,
    )
    run_replicas(settings.model_copy(update={"device": device}), scaling)
