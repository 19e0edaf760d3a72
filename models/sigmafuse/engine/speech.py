"""The built-in model's audio encoder, which also transcribes the audio and embeds the text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from threading import Lock

import numpy as np
from cachetools import cached

from sigmafuse.backends.base import Graph
from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.audio import SAMPLE_RATE, SAMPLES_PER_TOKEN
from sigmafuse.core.cancellation import acquire_cancellable
from sigmafuse.core.features import Features, SpeechFeatures
from sigmafuse.core.results import Notice, Transcript
from sigmafuse.core.storage import compute_digest
from sigmafuse.engine.encoder import BatchedEncoder, PoolFunction
from sigmafuse.engine.observer import NULL_OBSERVER, EngineObserver
from sigmafuse.engine.text_embedder import TextEmbedder
from sigmafuse.engine.transcriber import TRANSCRIPTION_WINDOW_TOKENS, Transcriber, TranscriptSegment
from sigmafuse.modalities.audio.decode import is_silent
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec

_PAUSE_SEARCH_TOKENS = 40  # a window ends at the quietest token among this many at its end
_NO_SPEECH = Notice(
    code="no_speech",
    message="No speech was detected, so the audio does not affect the prediction. The built-in "
    "model reads only words; to classify sounds, train a model with `sigmaserve train`.",
)
_TRANSCRIPT_INCOMPLETE = Notice(
    code="transcript_incomplete",
    message="The transcript began to repeat itself and was cut there, so it may lack some speech.",
)


class SpeechEncoder(BatchedEncoder):
    def __init__(
        self,
        spec: EncoderSpec,
        graph: Graph,
        transcriber: Transcriber,
        text_embedder: TextEmbedder,
        observer: EngineObserver = NULL_OBSERVER,
    ) -> None:
        super().__init__("audio", spec, graph, observer)
        self._transcriber = transcriber
        self._transcriber_lock = Lock()  # decoding one window already uses every core
        self._text_embedder = text_embedder
        zeros = np.zeros_like(text_embedder.encoder.placeholder.embedding, np.float32)
        self._no_speech = SpeechFeatures(Transcript(text="", language=None), zeros, [_NO_SPEECH])

    @property
    def cache_key(self) -> str:
        return f"{self.graph.cache_key} transcribed for {self._text_embedder.encoder.cache_key}"

    @cached_property
    def placeholder(self) -> Features:
        return replace(super().placeholder, speech=self._no_speech)

    def _create_pool_function(self) -> PoolFunction:
        # The occluded variants of a sample have most of their windows in common.
        transcribe_window = cached({}, lambda samples: compute_digest(samples.tobytes()))(
            self._transcribe_window
        )

        def pool(inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
            features, speech = (
                self._pool(inputs, outputs),
                self._transcribe(inputs, transcribe_window),
            )
            codes = features.warning_codes | {notice.code for notice in speech.warnings}
            return replace(features, speech=speech, warning_codes=codes)

        return pool

    def _transcribe(
        self, audio: EncoderInputs, transcribe_window: Callable[[Array], TranscriptSegment | None]
    ) -> SpeechFeatures:
        tokens = np.concatenate([chunk["samples"] for chunk in audio.chunks])
        segments: list[TranscriptSegment] = []
        warnings, text, text_inputs = [], "", None
        for start, end in _split_at_pauses(tokens):
            samples = tokens[start:end].ravel()
            if not is_silent(samples) and (segment := transcribe_window(samples)):
                segments.append(segment)
                text = " ".join(segment.text for segment in segments)
                text_inputs = self._text_embedder.processor.process(text)
                if text_inputs.warnings:  # the text encoder's window is full
                    warnings.append(_build_truncation_notice(text_inputs, end))
                    break
        if text_inputs is None:
            return self._no_speech
        if not all(segment.is_complete for segment in segments):
            warnings.append(_TRANSCRIPT_INCOMPLETE)
        language = max(segments, key=lambda segment: len(segment.text)).language
        [embedding] = self._text_embedder.embed([text_inputs])
        return SpeechFeatures(Transcript(text=text, language=language), embedding, warnings)

    def _transcribe_window(self, samples: Array) -> TranscriptSegment | None:
        with acquire_cancellable(self._transcriber_lock):
            return self._transcriber.transcribe(samples)


def _split_at_pauses(tokens: Array) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each window, ending at a pause so that no word is split."""
    start = 0
    while len(tokens) - start > TRANSCRIPTION_WINDOW_TOKENS:
        latest_end = start + TRANSCRIPTION_WINDOW_TOKENS
        search_start = latest_end - _PAUSE_SEARCH_TOKENS
        end = search_start + int(tokens[search_start:latest_end].var(1).argmin()) + 1
        yield start, end
        start = end
    yield start, len(tokens)


def _build_truncation_notice(text_inputs: EncoderInputs, audio_token_count: int) -> Notice:
    seconds = audio_token_count * SAMPLES_PER_TOKEN / SAMPLE_RATE
    return Notice(
        code="transcript_truncated",
        message=f"The first {seconds:.0f} seconds were transcribed, and only the first "
        f"{(text_inputs.spans or [])[-1][1]:,} characters of that were read.",
    )
