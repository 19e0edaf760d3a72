"""Formats values for messages."""


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def get_first_line(error: BaseException) -> str:
    """Return the first line of a library's error message, whose other lines are diagnostics."""
    return str(error).partition("\n")[0]
