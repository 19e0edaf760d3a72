"""Measures accuracy and confident errors on the translations of Tux Paint's captions."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.tables import print_header, print_row
from examples.shapes import write_manifest
from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train
from tools.builtin_weights.open_data import OpenData, Stamp

_TEXT_ENCODERS = {
    "trained": None,
    "trained, English encoder": "sentence-transformers/all-MiniLM-L6-v2",
}
# The default encoder was not trained on the last three languages.
_LANGUAGES = ("en", "de", "es", "ru", "ar", "hi", "zh_CN", "ja", "sw", "zu", "ta")
_CONFIDENCE_THRESHOLD = 0.8
_CATEGORY_COUNT = 6


def main(debian_root: Path) -> None:
    """Predict a stamp's category, such as animal or food, from its caption in each language.

    DEBIAN_ROOT contains the packages that `make builtin-weights` unpacks. The models train only
    on English names. They are tested on the half of the stamps whose translations were not used to
    fit the built-in model's sigma head.
    """
    stamps = OpenData(debian_root).stamps
    category_counts = Counter(map(_get_category, stamps))
    categories = [category for category, _ in category_counts.most_common(_CATEGORY_COUNT)]
    training_stamps, test_stamps = (
        [stamp for stamp in stamps[offset::2] if _get_category(stamp) in categories]
        for offset in (0, 1)
    )
    with TemporaryDirectory() as directory, ExitStack() as stack:
        rows = [{"label": _get_category(stamp), "text": stamp.name} for stamp in training_stamps]
        manifest = write_manifest(Path(directory) / "manifest.csv", rows)
        builtin = open_predictor(None, ModelOptions(labels=categories))
        predictors = {"built-in": stack.enter_context(closing(builtin))}
        for name, encoder in _TEXT_ENCODERS.items():
            train(manifest, Path(directory) / name, TrainingOptions(encoders={"text": encoder}))
            predictors[name] = stack.enter_context(closing(open_predictor(Path(directory) / name)))

        print(f"The labels are {', '.join(categories)}.")
        print(f"A confident error has a probability above {_CONFIDENCE_THRESHOLD}.")
        print("An unflagged one has neither `degraded` nor `unfamiliar` as a review reason.")
        print_header(
            "language",
            "captions",
            "model",
            "accuracy (fraction)",
            "confident errors (fraction)",
            "unflagged confident errors (fraction)",
        )
        for language in _LANGUAGES:
            cases = [
                (caption, _get_category(stamp))
                for stamp in test_stamps
                if (caption := stamp.name if language == "en" else stamp.read_caption(language))
            ]
            for name, predictor in predictors.items():
                fractions = _score_captions(predictor, cases)
                print_row([language, len(cases), name, *(f"{value:.2f}" for value in fractions)])


def _score_captions(predictor: Predictor, cases: Sequence[tuple[str, str]]) -> list[float]:
    """Return the fractions of correct predictions, confident errors, and unflagged ones."""
    outcomes = []
    for caption, category in cases:
        prediction = predictor.predict(text=caption).prediction
        is_correct = prediction.labels[0] == category
        is_confident = max(prediction.probabilities.values()) > _CONFIDENCE_THRESHOLD
        is_confident_error = is_confident and not is_correct
        codes = {reason.code for reason in prediction.review_reasons}
        is_unflagged = codes.isdisjoint({"degraded", "unfamiliar"})
        outcomes.append((is_correct, is_confident_error, is_confident_error and is_unflagged))
    return list(np.reshape(outcomes, (-1, 3)).mean(0))


def _get_category(stamp: Stamp) -> str:
    return stamp.path.parts[stamp.path.parts.index("stamps") + 1]


if __name__ == "__main__":
    typer.run(main)
