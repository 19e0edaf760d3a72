"""Renders the metrics as one self-contained HTML page."""

import base64
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from sigmafuse.evaluation.metrics import Metrics
from sigmafuse.evaluation.plots import render_line_plot
from sigmafuse.evaluation.subsets import COVERAGES
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE


def render_report(metrics: Metrics) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "encode_base64": lambda data: base64.b64encode(data).decode(),
        "format_decimal": lambda value: "-" if value is None else f"{value:.3f}",
        "format_percent": lambda value: "-" if value is None else f"{value:.1%}",
    }
    template = (files(__package__) / "report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        dict(metrics),
        calibrated_subsets={
            name: subset for name, subset in metrics.subsets.items() if subset.calibrated
        },
        coverages=COVERAGES,
        default_coverage=DEFAULT_COVERAGE,
        render_line_plot=render_line_plot,
        zip_points=lambda x_values, y_values: list(zip(x_values, y_values, strict=True)),
    )
