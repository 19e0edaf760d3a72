"""Names a file's format from its first bytes, for the error message about an unreadable file."""

import re

_SIGNATURE_BY_FORMAT = {
    "gzip": rb"\x1f\x8b\x08",
    "ZIP": rb"PK\x03\x04",
    "PDF": rb"%PDF-",
    "SVG": rb"(?=(\xef\xbb\xbf)?\s*<).*<svg\b",
    "HTML": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
    "a Git LFS pointer": rb"version https://git-lfs",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "DICOM": rb".{128}DICM",
    "Netpbm": rb"P[1-7]\s",
    "ICO": rb"\0\0\x01\0[\x01-\x20]\0",
    "MIDI": rb"MThd",
    "NIST SPHERE": rb"NIST_1A",
    "WavPack": rb"wvpk",
    "Monkey's Audio": rb"MAC ",
    "AC-3": rb"\x0b\x77",
    "SILK": rb"\x02?#!SILK",
    "RealMedia": rb"\.RMF",
    "MXF": rb"\x06\x0e\x2b\x34",
    "YUV4MPEG": rb"YUV4MPEG2",
}
_HEADER_BYTES = 1024


def append_format_name(message: str, data: bytes) -> str:
    """Return `message` with the name of the format of `data`, if its signature is known."""
    for name, signature in _SIGNATURE_BY_FORMAT.items():
        if re.match(signature, data[:_HEADER_BYTES], re.DOTALL):
            return f"{message} (the file's format is {name})"
    return message
