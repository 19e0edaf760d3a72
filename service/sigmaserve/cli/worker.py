"""The entry point of each process that the supervisor of `sigmaserve serve` spawns."""

import logging
import os
from ctypes import c_uint64
from typing import NoReturn

from sigmaserve.cli.errors import exit_with_error
from sigmaserve.launcher.roles import Role
from sigmaserve.launcher.signals import set_startup_signal_handlers


def run_child(role: Role, heartbeat: c_uint64) -> NoReturn:
    set_startup_signal_handlers()
    try:
        exit_status = role.run(heartbeat)
    except Exception as error:
        exit_with_error(error)
    logging.shutdown()
    os._exit(exit_status)  # a normal exit would join every thread, and one may be stuck
