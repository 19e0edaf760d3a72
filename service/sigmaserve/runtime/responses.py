"""Builds the response bodies, for the HTTP routes and for `LocalClient`."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

from PIL import Image

from sigmafuse.core.results import Attribution, Result, SubsetAnswer
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.inference.attributions import compute_attributions
from sigmafuse.inference.heatmaps import (
    combine_heatmaps,
    draw_attribution_heatmaps,
    draw_sigma_heatmaps,
)
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import BasePredictor
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmafuse.inference.shapley import compute_contributions
from sigmafuse.modalities.rendering import encode_png
from sigmaserve.schemas import (
    BatchPrediction,
    ExplainResponse,
    ItemId,
    ModelResponse,
    PredictRequest,
    PredictResponse,
    ResponsePart,
)


@dataclass(frozen=True)
class ResponseBuilder:
    request: PredictRequest
    predictor: BasePredictor
    sample: PreprocessedSample
    label_set: LabelSet
    result: Result

    def build_predict_response(self) -> PredictResponse:
        return PredictResponse(**self._build_fields())

    def build_batch_prediction(self, item_id: ItemId) -> BatchPrediction:
        return BatchPrediction(id=item_id, **self._build_fields())

    def build_explain_response(self) -> ExplainResponse:
        response = ExplainResponse(**self._build_fields())
        if self._is_included("contributions"):
            response.contributions = compute_contributions(
                self.result, self.label_set, self.predictor.calibration
            )
        if self._is_included("attributions"):
            response.attributions = self._compute_attributions()
        if self._is_included("heatmaps"):
            response.heatmaps = _encode_data_uris(self._draw_sigma_heatmaps())
            if response.attributions:
                panels = draw_attribution_heatmaps(self.sample, response.attributions)
                response.attribution_heatmaps = _encode_data_uris(panels)
        return response

    def build_heatmap_png(self) -> bytes:
        """Return a PNG image that combines the heatmaps of all modalities."""
        attributions = self._compute_attributions() if self._is_included("attributions") else {}
        return combine_heatmaps(
            self._draw_sigma_heatmaps(), draw_attribution_heatmaps(self.sample, attributions)
        )

    def _compute_attributions(self) -> dict[str, Attribution]:
        return compute_attributions(self.predictor, self.sample, self.label_set, self.result)

    def _draw_sigma_heatmaps(self) -> dict[str, Image.Image]:
        return draw_sigma_heatmaps(self.sample, self.result, self.predictor.metadata)

    def _is_included(self, part: ResponsePart) -> bool:
        return self.request.include is None or part in self.request.include

    def _build_fields(self) -> dict[str, Any]:
        fields = dict(self.result)
        fields["prediction"] = self._keep_top_k(self.result.prediction)
        fields["subsets"] = {
            key: self._keep_top_k(answer) for key, answer in self.result.subsets.items()
        }
        if "text" in self.request.severities:
            fields["degraded_text"] = self.sample.contents.get("text")
        excluded_parts = [part for part in get_args(ResponsePart) if not self._is_included(part)]
        return {name: value for name, value in fields.items() if name not in excluded_parts}

    def _keep_top_k(self, answer: SubsetAnswer) -> SubsetAnswer:
        top_k = self.request.top_k
        if not top_k or top_k >= len(answer.probabilities):
            return answer
        return answer.model_copy(
            update={"probabilities": dict(islice(answer.probabilities.items(), top_k))}
        )


def _encode_data_uris(panels: Mapping[str, Image.Image]) -> dict[str, str]:
    return {
        name: f"data:image/png;base64,{base64.b64encode(encode_png(panel)).decode()}"
        for name, panel in panels.items()
    }


def build_model_response(predictor: BasePredictor) -> ModelResponse:
    metadata, entries = predictor.metadata, predictor.metadata.modalities
    return ModelResponse(
        name=metadata.name,
        version=predictor.version,
        task=predictor.label_source.default.task,
        labels=list(predictor.label_source.default.labels),
        accepts_labels=metadata.label_graph is not None,
        modalities=list(entries),
        encoders={name: entry.encoder for name, entry in entries.items()},
        finetuned=metadata.finetuned,
        components=metadata.components,
        calibrated={
            subset: subset in predictor.calibration.subsets
            for subset in enumerate_subsets(list(entries))
        },
        error_rate=predictor.calibration.error_rate,
        sigma_scale={
            name: (entry.sigma_scale.low, entry.sigma_scale.high) for name, entry in entries.items()
        },
        limits=predictor.preprocessor.limits,
        **predictor.describe_runtime()._asdict(),
    )
