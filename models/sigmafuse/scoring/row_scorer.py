"""Scores a stream of records in order, with a bounded number of them in memory."""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Semaphore

from sigmafuse.core.batching import run_isolating_failures, split_into_batches
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import InputError, SigmafuseError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.core.results import Result
from sigmafuse.data.manifest import Manifest
from sigmafuse.data.readers.base import Record
from sigmafuse.inference.predictor import Predictor
from sigmafuse.inference.preprocessing import PreprocessedSample

Outcome = Result | str  # a row's result, or its error message

_THREADS_PER_CORE = 4  # most threads are blocked while the engine forms and runs batches
_BUFFERED_BATCHES_PER_THREAD = 2


class RowScorer:
    def __init__(self, predictor: Predictor, manifest: Manifest, coverage: float) -> None:
        self._predictor = predictor
        self._manifest = manifest
        self._coverage = coverage
        self._preprocessing_semaphore = Semaphore(get_core_count())
        self._selector = predictor.preprocessor.selector
        if not self._selector.select_columns(manifest.modalities):
            modalities = ", ".join(manifest.modalities)
            raise SigmafuseError(
                f"{manifest.path} has {modalities}, but {self._selector.restriction}"
            )

    def score_records(
        self, records: Iterable[Record]
    ) -> Generator[tuple[Record, Outcome], None, None]:
        """Yield each record with its outcome. Closing the generator stops its threads."""
        thread_count = _THREADS_PER_CORE * get_core_count()
        pool = ThreadPoolExecutor(thread_count)
        try:
            for scored_batch in pool.map(
                self._score_batch,
                split_into_batches(records, self._get_batch_key),
                buffersize=_BUFFERED_BATCHES_PER_THREAD * thread_count,
            ):
                yield from scored_batch
        finally:
            pool.shutdown(cancel_futures=True)

    def _get_batch_key(self, record: Record) -> str | None:
        """A record with a file is a batch by itself, because decoded media take much memory."""
        return None if any(map(record.cells.get, self._manifest.file_keys)) else "text"

    def _score_batch(self, records: Sequence[Record]) -> list[tuple[Record, Outcome]]:
        outcomes = run_isolating_failures(self._predict_outcomes, records)
        return [
            (record, self._describe_failure(outcome) if isinstance(outcome, Exception) else outcome)
            for record, outcome in zip(records, outcomes, strict=True)
        ]

    def _describe_failure(self, error: Exception) -> str:
        # A failed self-test indicates a device fault. Raising lets a later run retry the row.
        if not self._predictor.run_self_test():
            raise error
        return f"the model failed on this row: {get_first_line(error)}"

    def _predict_outcomes(self, records: Sequence[Record]) -> list[Outcome]:
        with self._preprocessing_semaphore:
            samples_or_errors = list(map(self._preprocess_record, records))
        samples = [item for item in samples_or_errors if isinstance(item, PreprocessedSample)]
        label_set = self._predictor.label_source.default
        results = iter(self._predictor.predict_batch(samples, label_set, self._coverage))
        return [item if isinstance(item, str) else next(results) for item in samples_or_errors]

    def _preprocess_record(self, record: Record) -> PreprocessedSample | str:
        """Return the sample, or an error message if the record is invalid."""
        try:
            row = self._manifest.parse_unlabeled_row(record)
        except InputError as error:
            return str(error)
        modalities = self._selector.select_inputs(row.cells)
        try:
            if not modalities:
                raise InputError(", ".join(row.cells), self._selector.restriction)
            sample = self._predictor.preprocessor.preprocess(
                {modality: row.read_raw(modality) for modality in modalities}
            )
        except InputError as error:
            return row.describe_error(error)
        return replace(sample, contents={})  # only heatmaps need the decoded contents
