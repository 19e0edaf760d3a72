"""Reads each record's labels from names, lists, class indices or multi-hot vectors."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from sigmafuse.core.errors import InputError, ManifestError
from sigmafuse.data.cells import extract_texts, is_null
from sigmafuse.data.label_lists import is_number, parse_label_list
from sigmafuse.data.label_names import LABEL_SEPARATOR, normalize_integer, normalize_labels
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.readers.base import Record, Table, to_column_key

_BITS = {"0": False, "1": True, "false": False, "true": True}
_MIN_UNAMBIGUOUS_VECTOR_LENGTH = 3  # [0, 1] may also list the labels 0 and 1
_UNLABELED_INDEX = "-1"  # in a Hugging Face ClassLabel column
_BRACKETED_WORD = re.compile(r"\[[^\[\]]+\]|\{[^{}]+\}")


class LabelColumn:
    """A table's labels. Without the column `key`, each of `options.labels` may be a 0/1 column."""

    def __init__(self, table: Table, key: str, options: ManifestOptions) -> None:
        self._table = table
        self._key = key
        separator = options.label_separator or LABEL_SEPARATOR
        self._separator = None if separator == " " else separator  # None splits at any whitespace
        self._position_names = options.labels
        # The name of each class index of a ClassLabel column.
        self.class_names = {
            str(index): "".join(normalize_labels([name]))
            for index, name in enumerate(table.class_names.get(key, ()))
        }
        indicator_keys = list(map(to_column_key, options.labels))
        self._has_indicator_columns = key not in table.column_names and any(
            indicator_key in table.column_names for indicator_key in indicator_keys
        )
        self.keys = indicator_keys if self._has_indicator_columns else [key]
        self.allows_unlabeled_rows = table.allows_unlabeled_rows or bool(self.class_names)

    def parse_labels(self, record: Record) -> tuple[str, ...] | None:
        """Return None if the value is missing, and an empty tuple if no label applies."""
        if self._has_indicator_columns:
            cells = ["".join(extract_texts("label", [record.cells.get(key)])) for key in self.keys]
            return self._decode_vector(cells) if any(cells) else None
        if (items := self.split_cell(cell := record.cells.get(self._key))) is None:
            return None
        if self.class_names:
            return normalize_labels(map(self._get_class_name, items))
        min_length = 1 if self._position_names else 2
        if len(items) >= min_length and all(map(is_number, items)):
            if self.is_multi_hot:
                return self._decode_vector(items)
            # Numbers that `|` joins, such as the sizes `0.5|1`, are labels.
            if len(items) > 1 and "|" not in str(cell) and _is_probability_vector(items):
                raise InputError("label", "the list holds probabilities; give the labels' names")
        if len(items) == 1 and _BRACKETED_WORD.fullmatch(items[0]) and self._has_unquoted_lists:
            items = [items[0][1:-1]]
        return normalize_labels(items)

    def split_cell(self, value: object) -> list[str] | None:
        """Return the items of a cell, including repetitions, or None if the value is missing."""
        if is_null(value):
            return None
        if isinstance(value, str) and isinstance(value := parse_label_list(value.strip()), str):
            words = re.split(r"[\s,;]+", value)
            is_pair = len(words) == len(self._position_names) == 2
            is_vector = (is_pair or len(words) >= _MIN_UNAMBIGUOUS_VECTOR_LENGTH) and _is_binary(
                words
            )
            value = words if is_vector else value.split(self._separator)
            if not normalize_labels(LABEL_SEPARATOR.join(value).split(LABEL_SEPARATOR)):
                return None
        if isinstance(value, Mapping) and value.keys() == {"choices"}:  # from Label Studio
            value = value["choices"]
        texts = extract_texts("label", [value])
        items = [item.strip() for text in texts for item in text.split(LABEL_SEPARATOR)]
        if self.class_names and list(map(normalize_integer, items)) == [_UNLABELED_INDEX]:
            return None
        return list(filter(None, items))

    def are_indices_labels(self, model_labels: Collection[str]) -> bool:
        """Return whether a model was trained on this column's class indices, not on its names."""
        has_names = any(name in model_labels for name in self.class_names.values())
        return not has_names and any(index in model_labels for index in self.class_names)

    @cached_property
    def is_multi_hot(self) -> bool:
        """Whether a list of zeros and ones has one position for each label."""
        if self._has_indicator_columns or self.class_names:
            return self._has_indicator_columns
        has_pairs = has_numeric_labels = False
        for _, items in self._scan_cells():
            if len(items) > 1 and _is_binary(items):
                if len(items) >= _MIN_UNAMBIGUOUS_VECTOR_LENGTH:
                    return True
                has_pairs = True
            elif any(map(is_number, items)):
                has_numeric_labels = True
        return has_pairs and not has_numeric_labels

    @cached_property
    def _has_unquoted_lists(self) -> bool:
        """Whether a cell such as `[a, b]` or `[]` shows that `[a]` is a list too."""
        return any(
            len(items) != 1 and isinstance(value, str) and re.fullmatch(r"[\[{][^|]*[\]}]", value)
            for value, items in self._scan_cells()
        )

    def _scan_cells(self) -> Iterator[tuple[object, list[str]]]:
        for record in self._table.read_records({self._key}):
            with suppress(InputError):  # `parse_labels` reports it
                if (items := self.split_cell(value := record.cells.get(self._key))) is not None:
                    yield value, items

    def _get_class_name(self, index: str) -> str:
        if (name := self.class_names.get(normalize_integer(index))) is None:
            class_count = len(self.class_names)
            raise InputError("label", f"{index} is not an index of the {class_count} class names")
        return name

    def _decode_vector(self, items: Sequence[str]) -> tuple[str, ...]:
        names = self._unique_position_names
        if not names:
            raise ManifestError(
                f"the column `{self._key}` holds multi-hot vectors of length {len(items)}; pass "
                "the label of each position in order, such as --labels a,b,c"
            )
        if len(items) != len(names):
            raise InputError(
                "label", f"the vector has {len(items)} positions, but --labels names {len(names)}"
            )
        for name, item in zip(names, items, strict=True):
            if _parse_bit(item) is None:
                raise InputError("label", f"the value for {name!r} is {item!r}, not 0 or 1")
        return tuple(name for name, item in zip(names, items, strict=True) if _parse_bit(item))

    @cached_property
    def _unique_position_names(self) -> tuple[str, ...]:
        names = normalize_labels(self._position_names)
        if len(names) != len(self._position_names):
            raise ManifestError("--labels has an empty or repeated name")
        return names


def _parse_bit(item: str) -> bool | None:
    return _BITS.get(normalize_integer(item.removesuffix(".")).lower())  # NumPy prints 1.0 as "1."


def _is_binary(items: Sequence[str]) -> bool:
    return all(_parse_bit(item) is not None for item in items)


def _is_probability_vector(items: Sequence[str]) -> bool:
    with suppress(ValueError):
        values = list(map(float, items))
        return all(0 <= value <= 1 for value in values) and not _is_binary(items)
    return False
