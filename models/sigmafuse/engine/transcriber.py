"""Greedy Whisper decoding of one window, which returns text only if the window contains speech.

Whisper generates text for any audio. Its default list of suppressed tokens is not applied here, so
that it can emit a caption such as "(engine revving)" instead of hallucinating a sentence.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from sigmafuse.backends.base import Backend, Graph
from sigmafuse.bundle.graph_files import TOKENIZER_FILE, read_graph_config
from sigmafuse.bundle.tensor_names import DECODER_ENCODER_STATES_INPUT, DECODER_POSITION_INPUT
from sigmafuse.core.arrays import Array, Arrays, collate
from sigmafuse.modalities.audio.processor import create_audio_chunk, split_into_tokens

TRANSCRIPTION_WINDOW_TOKENS = 300  # the decoder was trained on 30 seconds, padded with silence
_MAX_OUTPUT_TOKENS = 220
# Decoding stops as a loop when an n-gram of this length occurs four times at equal intervals.
_LOOP_NGRAM_LENGTH = 6
_CAPTION_PATTERN = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|\*[^*]*\*?|♪")
_CAPTION_START_PATTERN = re.compile(r"Ġ?([\[(*]|âĻ)")  # in the byte-level spelling of the tokens

_MAX_NO_SPEECH_PROBABILITY = 0.6  # Whisper's default threshold
# A complete transcript that meets these two thresholds is fluent, and is accepted.
_MIN_FLUENT_TOKENS = 8
_MIN_FLUENT_LOG_PROBABILITY = -0.6
# Any other transcript must meet these three.
_MAX_CAPTION_PROBABILITY = 0.06
_MIN_LANGUAGE_PROBABILITY = 0.15
_MIN_LOG_PROBABILITY = -1.5


@dataclass(frozen=True)
class TranscriptSegment:
    text: str
    language: str
    is_complete: bool


class _Hypothesis(NamedTuple):
    token_ids: list[int]
    mean_log_probability: float
    is_complete: bool  # whether the decoder emitted the end-of-text token


class _DecoderState:
    """The decoder's cached states for the tokens of one window."""

    def __init__(self, decoder: Graph, encoder_states: Array, layer_count: int) -> None:
        self._decoder, self._encoder_states = decoder, encoder_states
        self._past_states = np.zeros((1, layer_count, encoder_states.shape[1]), np.float32)

    def append_token(self, token_id: int) -> Array:
        """Run one decoder step, and return the probabilities [vocabulary] of the next token."""
        # These keys are the stored input names of the decoder's graph.
        inputs: Arrays = {
            "token": np.array([token_id]),
            DECODER_POSITION_INPUT: np.array([len(self._past_states) - 1]),
            "past": self._past_states,
            DECODER_ENCODER_STATES_INPUT: self._encoder_states,
        }
        outputs = self._decoder(inputs)
        self._past_states = np.concatenate([self._past_states, outputs["memory"]])
        weights = np.exp(outputs["logits"] - outputs["logits"].max())
        probabilities: Array = weights / weights.sum()
        return probabilities


class Transcriber:
    def __init__(self, directory: Path, encoder: Graph, backend: Backend) -> None:
        config = read_graph_config(directory)
        self._encoder, self._decoder = encoder, backend.load(directory)
        self._language_ids: dict[str, int] = config["languages"]
        self._layer_count: int = config["model"]["decoder_layers"]
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        vocabulary = self._tokenizer.get_vocab()
        self._end_id = vocabulary["<|endoftext|>"]
        self._start_id = vocabulary["<|startoftranscript|>"]
        self._transcribe_id = vocabulary["<|transcribe|>"]
        self._no_timestamps_id = vocabulary["<|notimestamps|>"]
        self._no_speech_id = self._no_timestamps_id - 1  # its name differs between Whisper releases
        self._caption_start_ids = [
            token_id for text, token_id in vocabulary.items() if _CAPTION_START_PATTERN.match(text)
        ]

    def transcribe(self, samples: Array) -> TranscriptSegment | None:
        """Transcribe at most 30 seconds of `samples`. Return `None` if they contain no speech."""
        chunk = create_audio_chunk(split_into_tokens(samples, TRANSCRIPTION_WINDOW_TOKENS))
        encoder_states = self._encoder(collate([chunk]))["last"][0]
        state = _DecoderState(self._decoder, encoder_states, self._layer_count)
        start_probabilities = state.append_token(self._start_id)
        if start_probabilities[self._no_speech_id] > _MAX_NO_SPEECH_PROBABILITY:
            return None
        language, language_id = max(
            self._language_ids.items(), key=lambda item: start_probabilities[item[1]]
        )
        state.append_token(language_id)
        state.append_token(self._transcribe_id)
        first_probabilities = state.append_token(self._no_timestamps_id)
        token_ids, log_probability, is_complete = self._decode_greedily(state, first_probabilities)

        text = " ".join(_CAPTION_PATTERN.sub(" ", self._tokenizer.decode(token_ids)).split())
        is_fluent = (
            is_complete
            and len(self._tokenizer.encode(text, add_special_tokens=False)) >= _MIN_FLUENT_TOKENS
            and log_probability > _MIN_FLUENT_LOG_PROBABILITY
        )
        is_plausible = (
            first_probabilities[self._caption_start_ids].sum() < _MAX_CAPTION_PROBABILITY
            and start_probabilities[language_id] > _MIN_LANGUAGE_PROBABILITY
            and log_probability > _MIN_LOG_PROBABILITY
        )
        if (is_fluent or is_plausible) and re.search(r"\w", text):
            return TranscriptSegment(text, language, is_complete)
        return None

    def _decode_greedily(self, state: _DecoderState, probabilities: Array) -> _Hypothesis:
        """Decode from the first token's `probabilities` until the end, a loop or the limit."""
        token_ids: list[int] = []
        log_probabilities = []
        end_positions_by_ngram: dict[tuple[int, ...], list[int]] = {}
        while len(token_ids) < _MAX_OUTPUT_TOKENS:
            token_id = int(probabilities[: self._end_id + 1].argmax())
            log_probabilities.append(np.log(probabilities[token_id]))
            if token_id == self._end_id:
                return _Hypothesis(token_ids, float(np.mean(log_probabilities)), True)
            token_ids.append(token_id)
            ngram = tuple(token_ids[-_LOOP_NGRAM_LENGTH:])
            end_positions = end_positions_by_ngram.setdefault(ngram, [])
            end_positions.append(len(token_ids))
            if len(end_positions) > 3 and np.ptp(np.diff(end_positions[-4:])) == 0:
                token_ids = token_ids[: end_positions[-3] - _LOOP_NGRAM_LENGTH]
                break
            probabilities = state.append_token(token_id)
        return _Hypothesis(token_ids, float(np.mean(log_probabilities[: len(token_ids)])), False)
