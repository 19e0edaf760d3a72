"""Renders the report's line plots as SVG. They contain no user-supplied text."""

import io
from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

Points = Sequence[tuple[float, float]]
_LINE_STYLES = cycler(linestyle=["-", "--"]) * cycler(color=colormaps["tab10"](range(10)).tolist())
_MAX_MARKED_POINTS = 12


def render_line_plot(
    lines: Mapping[str, Points],
    x_label: str,
    y_label: str,
    reference_line: Points = (),
    y_range: tuple[float, float] | None = None,
) -> bytes:
    """Plot each of `lines` under its name, and `reference_line` as a dotted gray line."""
    figure = Figure((4.6, 3.3))
    axes = figure.subplots()
    axes.set_prop_cycle(_LINE_STYLES)
    for name, points in lines.items():
        marker = "." if len(points) <= _MAX_MARKED_POINTS else None
        axes.plot(*zip(*points, strict=True), marker=marker, label=name)
    if reference_line:
        axes.plot(*zip(*reference_line, strict=True), ":", color="gray")
    axes.set(xlabel=x_label, ylabel=y_label, ylim=y_range)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False, fontsize=8)
    file = io.BytesIO()
    figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})
    return file.getvalue()
