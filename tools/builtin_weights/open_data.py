"""Generates training samples for the built-in model from unpacked Debian packages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from sigmafuse.core.audio import SAMPLE_RATE
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.audio.decode import Waveform
from sigmafuse.modalities.decoding import decode_input

_IMAGE_SIZE = 224
# The sentence encoder was trained on these. Other languages stay out of distribution for sigma.
_LANGUAGES = (
    "ar bg ca cs da de el es fa fi fr he hi hu id it ja ko nb nl pl pt ro ru sv th tr uk vi zh_CN"
)
_PHOTO_PATTERNS = (
    "backgrounds/*.jpg",
    "backgrounds/mate/nature/*.jpg",
    "wallpapers/*/contents/images/2560x1600.jpg",
)


@dataclass(frozen=True)
class Stamp:
    path: Path
    name: str

    def read_caption(self, language: str) -> str | None:
        captions = self.path.with_suffix(".txt").read_text("utf-8")
        match = re.search(rf"^{language}\.utf8=(.*\w.*)$", captions, re.MULTILINE)
        return match[1] if match else None


class OpenData:
    """Reads Tux Paint's stamps, wallpaper photos and WordNet from `usr/share` under `root`."""

    def __init__(self, root: Path) -> None:
        data_directory = root / "usr" / "share"
        self.definitions: dict[str, str] = {}
        self.sentences: list[str] = []
        self._read_wordnet(data_directory / "wordnet")
        self.stamps = list(self._find_named_stamps(data_directory / "tuxpaint" / "stamps"))
        # The recordings and translations of the other half are held out for evaluation.
        self._training_stamps = self.stamps[::2]
        self._recording_paths = [
            path
            for stamp in self._training_stamps
            for path in sorted(stamp.path.parent.glob(f"{stamp.path.stem}_desc*.ogg"))
        ]
        self.photos = [
            _load_thumbnail(path)
            for pattern in _PHOTO_PATTERNS
            for path in sorted(data_directory.glob(pattern))
        ]

    def create_scene(self, stamp: Stamp, rng: np.random.Generator) -> Image.Image:
        """Paste `stamp` on a solid background, as in a product catalog, or on a photo."""
        background_colors = [
            (255, 255, 255),
            (255, 255, 255),
            (0, 0, 0),
            tuple(rng.integers(256, size=3).tolist()),
        ]
        if rng.random() < 0.5:
            background = Image.new(
                "RGB",
                (_IMAGE_SIZE, _IMAGE_SIZE),
                background_colors[rng.integers(len(background_colors))],
            )
        else:
            background = self.sample_photo(rng)
        foreground = Image.open(stamp.path).convert("RGBA")
        scale = rng.uniform(0.5, 1.0) * _IMAGE_SIZE / max(foreground.size)
        width, height = (max(1, int(length * scale)) for length in foreground.size)
        foreground = foreground.resize((width, height))
        corner = (
            int(rng.integers(_IMAGE_SIZE - width + 1)),
            int(rng.integers(_IMAGE_SIZE - height + 1)),
        )
        background.paste(foreground, corner, foreground)
        return background

    def sample_photo(self, rng: np.random.Generator) -> Image.Image:
        """Return a random square crop of a random wallpaper."""
        photo = self.photos[rng.integers(len(self.photos))]
        crop_size = rng.uniform(0.4, 1.0) * min(photo.size)
        left, top = (
            rng.uniform(0, photo.width - crop_size),
            rng.uniform(0, photo.height - crop_size),
        )
        return photo.resize(
            (_IMAGE_SIZE, _IMAGE_SIZE), box=(left, top, left + crop_size, top + crop_size)
        )

    def sample_passage(self, rng: np.random.Generator) -> str:
        """Return text on one topic, with a length from a few words to a paragraph."""
        start = int(rng.integers(len(self.sentences)))
        return ". ".join(self.sentences[start : start + rng.choice([1, 1, 1, 2, 3, 6])])

    def create_description(self, stamp: Stamp, rng: np.random.Generator) -> str:
        """Return the definition of the name of `stamp`, or that name among unrelated words."""
        definition = self.definitions.get(stamp.name.replace(" ", "_"))
        definition = definition or self.definitions.get(stamp.name.split()[-1])
        if definition and rng.random() < 0.7:
            return definition
        words = self.sample_passage(rng).split()
        words.insert(int(rng.integers(len(words) + 1)), stamp.name.split()[-1])
        return " ".join(words)

    def sample_translation(self, rng: np.random.Generator) -> str:
        """Return one or more captions in a language other than English."""
        language = str(rng.choice(_LANGUAGES.split()))
        start = int(rng.integers(len(self._training_stamps)))
        stamps = self._training_stamps[start : start + rng.choice([1, 1, 2, 4])]
        return " ".join(stamp.read_caption(language) or stamp.name for stamp in stamps)

    def create_speech(self, rng: np.random.Generator) -> Waveform:
        """Return spoken captions with a random gain, resampled to simulate other voices."""
        paths = [
            self._recording_paths[index]
            for index in rng.integers(len(self._recording_paths), size=3)
        ]
        clips = [decode_input("audio", path.read_bytes(), Limits()).samples for path in paths]
        samples = np.concatenate(clips[: rng.integers(1, 4)])[: 8 * SAMPLE_RATE]
        positions = np.arange(0, len(samples), rng.uniform(0.85, 1.2))
        resampled = np.interp(positions, np.arange(len(samples)), samples) * 10 ** rng.uniform(
            -1, 0.1
        )
        return Waveform(resampled.astype(np.float32))

    def _read_wordnet(self, directory: Path) -> None:
        glosses = {}
        for word_class in ("noun", "verb", "adj"):
            for line in (directory / f"data.{word_class}").read_text("latin-1").splitlines():
                if "|" in line and not line.startswith(" "):
                    synset, gloss = line.split("|", 1)
                    clauses = [
                        clause.strip(' "') for clause in gloss.split(";") if clause.strip(' "')
                    ]
                    self.sentences += [synset.split()[4].replace("_", " "), *clauses]
                    glosses[word_class, synset.split()[0]] = clauses[0]
        for line in (directory / "index.noun").read_text("latin-1").splitlines():
            if not line.startswith(" "):
                fields = line.split()
                most_frequent_sense = fields[-int(fields[2])]
                self.definitions[fields[0]] = glosses["noun", most_frequent_sense]

    @staticmethod
    def _find_named_stamps(directory: Path) -> Iterator[Stamp]:
        for path in sorted(directory.rglob("*.png")):
            caption_path = path.with_suffix(".txt")
            if caption_path.exists() and "symbols" not in path.relative_to(directory).parts:
                english_caption = caption_path.read_text("utf-8").splitlines()[0].lower()
                name = re.sub(r"^(an?|the|some) ", "", english_caption).strip(" .!")
                if re.fullmatch(r"[a-z' -]{3,30}", name):
                    yield Stamp(path, name)


def _load_thumbnail(path: Path) -> Image.Image:
    with Image.open(path) as photo:
        photo.thumbnail((900, 900))
        return photo.convert("RGB")
