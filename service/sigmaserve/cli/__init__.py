"""The command line. Each command imports model libraries when it runs, so `--help` is quick."""

import sys
from io import TextIOWrapper

import click

from sigmafuse.training.config import Hyperparameters
from sigmaserve.cli.command import format_examples
from sigmaserve.cli.errors import exit_with_error, exit_with_usage_error
from sigmaserve.cli.held_out import run_calibrate, run_evaluate
from sigmaserve.cli.predict import run_audit, run_predict
from sigmaserve.cli.serve import run_scale, run_serve
from sigmaserve.cli.train import run_train
from sigmaserve.telemetry.logs import configure_console_logging

_INTERRUPTED_EXIT_STATUS = 130  # by shell convention, 128 plus the number of SIGINT

app = click.Group(
    "sigmaserve",
    commands=[run_serve, run_predict, run_train, run_evaluate, run_calibrate, run_audit, run_scale],
    help="Classify images, text, audio and video. Each result has a prediction for every subset "
    "of the modalities, and an uncertainty (sigma) for every token.",
    epilog=format_examples(
        [
            "sigmaserve serve",
            "sigmaserve train manifest.csv --out my-model",
            "sigmaserve predict --model my-model new.csv --out scored.csv",
        ]
    ),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="sigmaserve", message="%(prog)s %(version)s")(app)


def main(hyperparameters: Hyperparameters | None = None) -> None:
    """Run the command in `sys.argv`, and exit. `hyperparameters` applies only to `train`."""
    if isinstance(sys.stdout, TextIOWrapper):  # a summary may quote what the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_console_logging()
    arguments = sys.argv[1:] or ["--help"]
    try:
        sys.exit(app.main(arguments, "sigmaserve", standalone_mode=False, obj=hyperparameters))
    except click.UsageError as error:
        exit_with_usage_error(error)
    except click.Abort as abort:  # click raises this for KeyboardInterrupt and for EOFError
        if isinstance(abort.__cause__, Exception):
            exit_with_error(abort.__cause__)
        sys.exit(_INTERRUPTED_EXIT_STATUS)
    except Exception as error:
        exit_with_error(error)
