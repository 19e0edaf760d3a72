"""Tokenizes a text, and truncates it to its encoder's window."""

import numpy as np
from tokenizers import Tokenizer

from sigmafuse.bundle.graph_files import TOKENIZER_FILE, read_graph_config
from sigmafuse.core.errors import InputError
from sigmafuse.core.results import Notice
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Processor
from sigmafuse.modalities.text.markup import VisibleText

_MAX_LENGTH_WITH_GIL = 1000
_WORD_START = "▁"  # SentencePiece may emit this marker as a token that covers no character


class TextProcessor(Processor[str]):
    def __init__(self, spec: EncoderSpec) -> None:
        self._tokenizer = Tokenizer.from_file(str(spec.directory / TOKENIZER_FILE))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        special_token_count = self._tokenizer.num_special_tokens_to_add(is_pair=False)
        self.max_token_count: int = (
            read_graph_config(spec.directory)["window"] - special_token_count
        )

    def process(self, content: str) -> EncoderInputs:
        # `encode_batch` releases the GIL, but regaining it takes longer than a short text does.
        if len(content) <= _MAX_LENGTH_WITH_GIL:
            words = self._tokenizer.encode(content, add_special_tokens=False)
        else:
            [words] = self._tokenizer.encode_batch([content], add_special_tokens=False)
        is_truncated = len(words) > self.max_token_count
        words.truncate(self.max_token_count)
        encoding = self._tokenizer.post_process(words)
        tokens = zip(encoding.tokens, encoding.offsets, encoding.special_tokens_mask, strict=True)
        spans = {
            position: (end - len(content[start:end].lstrip()), end)
            for position, (token, (start, end), is_special) in enumerate(tokens)
            if not is_special and token != _WORD_START
        }
        if not spans:
            raise InputError("text", "holds no character that the encoder's tokenizer keeps")
        end, length = words.offsets[-1][1] if is_truncated else len(content), len(content)
        if isinstance(content, VisibleText):
            spans = {index: content.convert_to_source_span(*span) for index, span in spans.items()}
            end, length = content.convert_to_source_span(0, end)[1], len(content.source)
        warnings = []
        if is_truncated:
            message = f"Only the first {end:,} of {length:,} characters were read."
            warnings.append(Notice(code="text_truncated", message=message))
        ids = np.array(encoding.ids, np.int64)
        return EncoderInputs(
            chunks=[{"ids": ids, "mask": np.ones_like(ids)}],
            shape=[len(spans)],
            positions=list(spans),
            spans=list(spans.values()),
            warnings=warnings,
        )
