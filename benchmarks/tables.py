"""Prints Markdown tables."""

from collections.abc import Iterable


def print_header(*headings: str) -> None:
    """Start a table. The blank line separates it from the preceding output."""
    print()
    print_row(headings)
    print_row(["---"] * len(headings))


def print_row(cells: Iterable[object]) -> None:
    """Print one row, with floats rounded to three decimals."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
