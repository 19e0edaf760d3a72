"""Ends a command that failed."""

import os
import sys
from typing import NoReturn

import click

from sigmafuse.core.errors import TRACEBACK_VARIABLE, describe_error


def exit_with_error(error: Exception) -> NoReturn:
    """Print the cause and exit with status 1, or raise `error` if a traceback was requested."""
    if os.getenv(TRACEBACK_VARIABLE):
        raise error
    sys.exit(f"error: {describe_error(error)}")


def exit_with_usage_error(error: click.UsageError) -> NoReturn:
    """Print the cause on one line and exit with status 2."""
    command = error.ctx.command_path if error.ctx else "sigmaserve"
    message = " ".join(error.format_message().split()).removesuffix(".")
    print(f"error: {message}; see `{command} --help`", file=sys.stderr)
    sys.exit(error.exit_code)
