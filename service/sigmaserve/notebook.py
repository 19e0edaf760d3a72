"""Renders a response as HTML, for display in a notebook."""

from functools import cache
from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    from jinja2 import Template

# The two CSS classes keep MathJax from reading a label's dollar signs as a formula.
_TEMPLATE = """
<div class="tex2jax_ignore mathjax_ignore">
<table>
  <caption style="text-align: left; caption-side: top">
    {{ model.name }} {{ model.version }}
    {%- if disagreement is not none %}, disagreement {{ "%.2f" % disagreement }}{% endif %}
  </caption>
  <tr>
    {% for heading in ("subset", "labels", "probabilities", "sigma", "prediction set", "review") %}
    <th style="text-align: left">{{ heading }}</th>
    {% endfor %}
  </tr>
  {% for subset, subset_prediction in (subsets or {modalities | join("+"): prediction}).items() %}
  <tr>
    {% for cell in (
      subset,
      subset_prediction.labels | join(", ") or "none",
      format_probabilities(subset_prediction.probabilities),
      "%.2f" % subset_prediction.sigma,
      format_labels(subset_prediction.prediction_set or [])
        if subset_prediction.calibrated else "not calibrated",
      subset_prediction.review_reasons | join(" ", "message") or "not needed",
    ) %}
    <td style="text-align: left{{ '; font-weight: bold' if loop.index == 2 }}">{{ cell }}</td>
    {% endfor %}
  </tr>
  {% endfor %}
</table>
{% if transcript and transcript.text %}<p>Transcript: {{ transcript.text }}</p>{% endif %}
{% for notice in warnings %}<p>{{ notice.message }}</p>{% endfor %}
{% for name, uri in (heatmaps or {}).items() %}
<img src="{{ uri }}" alt="Sigma over the {{ name }}" width="360" style="vertical-align: top">
{% if attribution_heatmaps %}
<img src="{{ attribution_heatmaps[name] }}" alt="Attributions over the {{ name }}" width="360"
  style="vertical-align: top">
{% endif %}
{% endfor %}
</div>
"""
_MAX_PROBABILITIES_SHOWN = 3
_MAX_LABELS_SHOWN = 10


def render_html(response: BaseModel) -> str:
    return _compile_template().render(
        dict(response), format_probabilities=_format_probabilities, format_labels=_format_labels
    )


@cache
def _compile_template() -> "Template":
    from jinja2 import Template  # only a notebook needs it

    template: Template = Template(_TEMPLATE, autoescape=True)
    return template


def _format_probabilities(probabilities: dict[str, float]) -> str:
    top_items = list(probabilities.items())[:_MAX_PROBABILITIES_SHOWN]
    return ", ".join(f"{label} {probability:.0%}" for label, probability in top_items)


def _format_labels(labels: list[str]) -> str:
    omitted_count = len(labels) - _MAX_LABELS_SHOWN
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return (", ".join(labels[:_MAX_LABELS_SHOWN]) or "empty") + suffix
