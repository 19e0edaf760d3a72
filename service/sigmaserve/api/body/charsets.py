"""Decodes the bytes of a text field. An encoding other than UTF-8 must be declared."""

import re
from contextlib import suppress

from python_multipart.multipart import parse_options_header

from sigmafuse.core.errors import InputError

# Python has further codecs that are not character sets, and some take quadratic time.
_CHARSET_PATTERN = re.compile(
    r"utf-?(16|32)(-?[lb]e)?|iso-?8859-\d\d?|latin-?1|(windows-|cp)\d{3,4}|koi8-[ru]"
    r"|shift[_-]jis|euc-(jp|kr)|iso-2022-jp|gb(k|2312|18030)|big5"
)
# An encoded surrogate, or the first bytes of an emoji at the end of the value.
_PARTIAL_CHARACTER_PATTERN = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]|\xf0\x9f[\x80-\xbf]?\Z")
_MAX_REPLACEMENTS = 10_000  # bounds the time that an invalid value takes
_MAX_NUL_FRACTION = 1 / 3  # ASCII text in UTF-16 is valid UTF-8, but half of its bytes are NUL
_NUL_SEARCH_BYTES = 256


def parse_charset(content_type: str | bytes | None) -> str | None:
    """Return the `charset` parameter, unless it is absent, UTF-8 or unsupported."""
    charset = parse_options_header(content_type)[1].get(b"charset", b"").decode("latin-1").lower()
    return charset if _CHARSET_PATTERN.fullmatch(charset) else None


def decode_field(name: str, content: bytes, charset: str | None = None) -> str:
    """Raise `InputError` about `name` if `content` is in neither UTF-8 nor `charset`."""
    text = decode_utf8(content)
    # Some clients declare ISO-8859-1 by default, even when they send UTF-8.
    if charset and (text is None or text.isascii()):
        with suppress(UnicodeError, LookupError):
            return content.decode(charset)
    if text is None:
        encodings = f"UTF-8 or {charset}" if charset else "UTF-8"
        cause = f"the value is not {encodings} text; convert it to UTF-8"
        raise InputError(name[:60], f"{cause}, or declare its `charset` in `Content-Type`")
    return text


def decode_utf8(content: bytes) -> str | None:
    """Return `None` if `content` is not UTF-8. A partial emoji becomes U+FFFD."""
    prefix = content[:_NUL_SEARCH_BYTES]
    if prefix.count(0) > _MAX_NUL_FRACTION * len(prefix):
        return None
    with suppress(UnicodeDecodeError):
        return content.decode()
    with suppress(UnicodeDecodeError):
        return _PARTIAL_CHARACTER_PATTERN.sub(
            "\ufffd".encode(), content, _MAX_REPLACEMENTS
        ).decode()
    return None
