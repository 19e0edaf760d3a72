"""Progress bars for long steps. They are shown only while the library logs at level INFO."""

import logging
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

logger = logging.getLogger(__name__)

_TERMINAL_INTERVAL_SECONDS = 0.2
_LOG_INTERVAL_SECONDS = 15


def track_progress[Item](
    items: Iterable[Item], title: str, unit: str = "row", total: int | None = None, initial: int = 0
) -> Iterator[Item]:
    """Yield `items`. If standard error is not a terminal, the bar is redrawn every 15 seconds."""
    yield from tqdm(
        items,
        title,
        total,
        unit=unit,
        initial=initial,
        mininterval=_TERMINAL_INTERVAL_SECONDS if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS,
        maxinterval=_LOG_INTERVAL_SECONDS,
        disable=not logger.isEnabledFor(logging.INFO),
    )
