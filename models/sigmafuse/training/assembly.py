"""Assembles a bundle's metadata, for a trained model and for the built-in one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigmafuse.bundle.metadata import BundleMetadata, Int8Variant, ModalityEntry, SigmaScale
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.inference.self_test import SelfTest


def assemble_metadata(
    *,
    sources: Mapping[str, str],
    encoders: Mapping[str, BatchedEncoder],
    sigma_scales: Mapping[str, SigmaScale],
    fusion_path: Path,
    int8_paths: Mapping[str, Path],
    **fields: Any,
) -> BundleMetadata:
    """Return metadata without references or calibration. `fields` are its remaining fields."""
    modalities = {
        name: ModalityEntry(
            # A local directory is stored by its name only, because a bundle may be shared.
            encoder=Path(source).resolve().name if Path(source).is_dir() else source,
            graph=encoders[name].spec.directory.name,
            sigma_scale=sigma_scales[name],
            settings=dict(encoders[name].spec.settings),
        )
        for name, source in sources.items()
    }
    int8_graphs = {role: path.name for role, path in int8_paths.items()}
    return BundleMetadata(
        modalities=modalities,
        fusion_graph=fusion_path.name,
        int8=Int8Variant(graphs=int8_graphs) if int8_graphs else None,
        **fields,
    )


def add_references(
    metadata: BundleMetadata, float32_test: SelfTest, int8_test: SelfTest
) -> BundleMetadata:
    """Return a copy with new reference samples, and with the int8 graphs' error on them."""
    references, int8 = float32_test.create_references(), metadata.int8
    if int8:
        int8 = int8.model_copy(update={"error": int8_test.compute_rms_error(references)})
    return metadata.model_copy(update={"references": references, "int8": int8})
