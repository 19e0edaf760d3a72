"""The signals that the supervisor forwards to its worker."""

import signal
import sys

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
RELOAD_SIGNALS = () if sys.platform == "win32" else (signal.SIGHUP,)


def set_startup_signal_handlers() -> None:
    """Until the model is loaded, let a stop signal end the worker at once, and ignore a reload."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
    for signal_number in RELOAD_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
