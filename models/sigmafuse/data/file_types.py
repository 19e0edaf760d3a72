"""Infers a file's modality from its name. Decoders ignore the name, and inspect the content."""

_SUFFIXES = {
    "image": "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png ppm tga tif tiff webp",
    "audio": "aac aif aiff amr au caf flac m4a mka mp3 oga ogg opus wav weba wma",
    "video": "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv",
    "text": "htm html md text txt",
}
_MODALITY_BY_SUFFIX = {
    suffix: modality for modality, suffixes in _SUFFIXES.items() for suffix in suffixes.split()
}


def infer_modality(file_name: str) -> str | None:
    stem, _, suffix = file_name.rpartition(".")
    return _MODALITY_BY_SUFFIX.get(suffix.lower()) if stem else None
