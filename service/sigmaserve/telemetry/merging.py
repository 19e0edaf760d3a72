"""Merges the metrics of several processes into one exposition."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector


@dataclass
class _FixedCollector(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def render_merged_metrics(
    families_by_source: Mapping[str, Iterable[Metric]], label_name: str
) -> bytes:
    """Each sample gets its source as a label. A sum would drop whenever one source restarts."""
    merged_families: dict[str, Metric] = {}
    for source, families in families_by_source.items():
        for family in families:
            merged_family = merged_families.setdefault(
                family.name, Metric(family.name, family.documentation, family.type)
            )
            for sample in family.samples:
                labels = sample.labels | {label_name: source}
                merged_family.add_sample(sample.name, labels, sample.value)
    return generate_latest(_FixedCollector(merged_families.values()))
