"""Extracts the visible text of an HTML document, with each character's offsets in the source."""

import html
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from html.parser import HTMLParser

_BLOCK_TAGS = frozenset(
    "address article aside blockquote body br caption center dd details div dl dt fieldset "  # noqa: SIM905
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr html img legend li main nav ol "
    "option p pre section summary table td th tr ul".split()
)
_HIDDEN_TAGS = frozenset({"script", "style", "template", "title", "xml"})
_VOID_TAGS = frozenset({"area", "base", "br", "col", "hr", "img", "input", "link", "meta", "wbr"})
_OPTIONAL_END_TAGS = frozenset({"dd", "dt", "li", "option", "p", "td", "th", "tr"})
_HIDDEN_STYLE_PATTERN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_RUN_PATTERN = re.compile(r"(?P<reference>&(?:#[xX]?[\da-fA-F]{1,8}|\w{1,32});?)|[^&\s]+|\s+|&")
_START_PATTERN = re.compile(
    r"\ufeff?\s*+"
    r"(?:(?:subject|from|to|cc|date|sent|mime-version|content-[a-z-]++):[^\n]*+\s++)*+"
    r"(?:<\?xml[^>]*+>\s*+|<!--(?>.*?-->)\s*+)*+"
    rf"<(?:!doctype\s+html|head|meta|link|style|title|span|font|{'|'.join(_BLOCK_TAGS)})[\s/>]",
    re.IGNORECASE | re.DOTALL,
)
_END_PATTERN = re.compile(r"</[\w:]+\s*>|<(?:br|hr|img)\b[^<]*>|<!--[^<]*-->", re.IGNORECASE)
# A text that only starts with a tag may be a question about that tag. With this much markup, it is
# a document that is truncated or has a plain-text footer.
_MIN_UNTERMINATED_MARKUP_CHARACTERS = 400


class VisibleText(str):
    """The text that a browser displays for the HTML in `source`."""

    source: str
    source_starts: list[int]  # for each character, the range in `source` that produced it
    source_ends: list[int]

    def convert_to_source_span(self, start: int, end: int) -> tuple[int, int]:
        source_end = self.source_ends[end - 1] if end else self.source_starts[0]
        return self.source_starts[start] if start < end else source_end, source_end

    def convert_from_source_span(self, start: int, end: int) -> tuple[int, int]:
        return bisect_left(self.source_starts, start), bisect_right(self.source_ends, end)


def extract_visible_text(source: str) -> VisibleText | None:
    """Return `None` unless `source` as a whole is an HTML document or fragment."""
    if not _START_PATTERN.match(source):
        return None
    try:
        text = _VisibleTextParser(source).parse()
    except AssertionError:  # `HTMLParser` raises it for an invalid marked section
        return None
    is_terminated = _END_PATTERN.fullmatch(source[source.rfind("<") :].rstrip())
    if is_terminated or len(source) - len(text) >= _MIN_UNTERMINATED_MARKUP_CHARACTERS:
        return text
    return None


class _VisibleTextParser(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source
        self._line_offsets = [0, *(match.end() for match in re.finditer("\n", source))]
        self._open_elements: list[tuple[str, bool]] = []  # the tag, and whether it is hidden
        self._open_counts = Counter[str]()
        self._characters: list[str] = []
        self._starts: list[int] = []
        self._ends: list[int] = []

    def parse(self) -> VisibleText:
        # Without ampersands, the parser reports text at its length in the source.
        self.feed(self._source.replace("&", "_"))
        self.close()
        text = VisibleText("".join(self._characters).rstrip())
        text.source, text.source_starts, text.source_ends = self._source, self._starts, self._ends
        return text

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _OPTIONAL_END_TAGS and self._open_elements[-1:] in (
            [(tag, True)],
            [(tag, False)],
        ):
            self.handle_endtag(tag)
        self._separate_block(tag)
        if tag not in _VOID_TAGS:
            attributes = dict(attrs)
            has_hidden_style = bool(_HIDDEN_STYLE_PATTERN.search(attributes.get("style") or ""))
            is_hidden = tag in _HIDDEN_TAGS or "hidden" in attributes or has_hidden_style
            self._open_elements.append((tag, is_hidden or self._is_hidden()))
            self._open_counts[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        closed_tag = None
        while self._open_counts[tag] and closed_tag != tag:
            closed_tag, _ = self._open_elements.pop()
            self._open_counts[closed_tag] -= 1
        self._separate_block(tag)

    def handle_data(self, data: str) -> None:
        if self._is_hidden():
            return
        offset = self._get_offset()
        for run in _RUN_PATTERN.finditer(self._source, offset, offset + len(data)):
            if run["reference"] and (characters := html.unescape(run[0])) != run[0]:
                for character in characters:
                    self._append_character(character, *run.span())
            elif run[0].isspace():
                self._append_character(" ", *run.span())
            else:
                for index, character in enumerate(run[0], run.start()):
                    self._append_character(character, index, index + 1)

    def _is_hidden(self) -> bool:
        return bool(self._open_elements) and self._open_elements[-1][1]

    def _get_offset(self) -> int:
        line_number, column = self.getpos()
        return self._line_offsets[line_number - 1] + column

    def _separate_block(self, tag: str) -> None:
        if tag in _BLOCK_TAGS and not self._is_hidden():
            offset = self._get_offset()
            self._append_character(" ", offset, offset + 1)

    def _append_character(self, character: str, start: int, end: int) -> None:
        """Collapse whitespace to single spaces, and drop it at the start along with a BOM."""
        if character.isspace() or character == "\ufeff":
            if not self._characters or self._characters[-1] == " ":
                return
            character = " "
        self._characters.append(character)
        self._starts.append(start)
        self._ends.append(end)
