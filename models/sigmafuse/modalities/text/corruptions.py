"""Text corruptions. For a fixed seed, a higher severity extends the corruption of a lower one."""

import math
import re
import string
from types import MappingProxyType

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.modalities.base import Corruptor
from sigmafuse.modalities.text.processor import TextProcessor

_WORD_PATTERN = re.compile(r"\S+")
# The mask token varies, so that a sigma head cannot learn one token as "masked".
_MASK_TOKENS = ("[MASK]", "[UNK]", "___", "***", "xxx", "?", "...")


def mask_words(text: str, severity: float, rng: np.random.Generator) -> str:
    """Replace a fraction `severity` of the words with a mask token."""
    mask_token = _MASK_TOKENS[rng.integers(len(_MASK_TOKENS))]
    return _replace_words(text, [mask_token] * len(_WORD_PATTERN.findall(text)), severity, rng)


def randomize_words(text: str, severity: float, rng: np.random.Generator) -> str:
    """Replace a fraction `severity` of the words with random letters."""
    letters = list(string.ascii_lowercase)
    random_words = [
        "".join(rng.choice(letters, min(len(word), 8))) for word in _WORD_PATTERN.findall(text)
    ]
    return _replace_words(text, random_words, severity, rng)


def add_typos(text: str, severity: float, rng: np.random.Generator) -> str:
    """Swap two adjacent letters and duplicate one, in a fraction `severity` of the words."""

    def mistype_word(word: str) -> str:
        letters = list(word)
        swap_index, duplicate_index = rng.integers(max(1, len(word) - 1)), rng.integers(len(word))
        letters[swap_index : swap_index + 2] = letters[swap_index : swap_index + 2][::-1]
        letters[duplicate_index] *= 2
        return "".join(letters)

    return _replace_words(text, list(map(mistype_word, _WORD_PATTERN.findall(text))), severity, rng)


def apply_wrong_encoding(text: str, severity: float, rng: np.random.Generator) -> str:
    """Decode a fraction `severity` of the words as EBCDIC instead of UTF-8."""
    decoded_words = [word.encode().decode("cp500") for word in _WORD_PATTERN.findall(text)]
    printable_words = [re.sub(r"\W", "¤", word) for word in decoded_words]
    return _replace_words(text, printable_words, severity, rng)


def _replace_words(
    text: str, replacements: list[str], severity: float, rng: np.random.Generator
) -> str:
    is_replaced = rng.permutation(len(replacements)) < math.ceil(severity * len(replacements))
    substitutes = iter(np.where(is_replaced, replacements, ""))
    return _WORD_PATTERN.sub(lambda match: str(next(substitutes)) or match.group(), text)


class TextCorruptor(Corruptor[str]):
    training_corruptions = MappingProxyType({"mask": mask_words, "garble": randomize_words})
    held_out_corruptions = MappingProxyType({"typos": add_typos, "mojibake": apply_wrong_encoding})
    default_corruption = "garble"
    _processor: TextProcessor

    def corrupt_half(self, content: str, kind: str, rng: np.random.Generator) -> tuple[str, Array]:
        # Corrupted words split into more tokens, so only a third of the window is used.
        # `str` makes the spans of a `VisibleText` index into it, and not into its HTML source.
        spans = self._processor.process(str(content)).spans or []
        words = content[: int(spans[: self._processor.max_token_count // 3][-1][1])].split()
        halves = [" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])]
        half_index = int(rng.integers(2))
        halves[half_index] = self.corrupt(halves[half_index], kind, 1.0, rng)
        corrupted = " ".join(halves)
        starts = np.array(self._processor.process(corrupted).spans)[:, 0]
        return corrupted, (starts >= len(halves[0])) == half_index
