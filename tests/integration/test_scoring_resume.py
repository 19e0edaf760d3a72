"""`sigmaserve predict` resumes an interrupted run from its checkpoint."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest

from sigmafuse.core.errors import SigmafuseError
from sigmafuse.data.scored import Queue
from sigmafuse.scoring.journal import open_journal
from tests.support.helpers import FORMAT_3, read_csv, run_command, wait_until
from tests.support.scoring import score_and_read, write_text_table

SLOW_CHECKPOINTING_SCRIPT = """
import time, sigmaserve.cli
from sigmafuse.scoring.journal import Journal
append_line = Journal.append_line
def append_line_slowly(self, line, queue):
    append_line(self, line, queue)
    self.save_checkpoint()
    time.sleep(0.02)
Journal.append_line = append_line_slowly
sigmaserve.cli.main()
"""


def test_killed_run_resumes_to_identical_output(tmp_path):
    def count_saved_rows():
        with suppress(FileNotFoundError):
            progress = json.loads((tmp_path / "out.csv.partial/progress.json").read_text())
            return sum(progress["queues"].values())

    manifest, output_path = write_text_table(tmp_path / "rows.csv", 3000), tmp_path / "out.csv"
    arguments = ("predict", "--model", FORMAT_3, "--device=cpu", manifest, "--out", output_path)
    slow_command = [sys.executable, "-c", SLOW_CHECKPOINTING_SCRIPT]
    with subprocess.Popen(
        [*slow_command, *map(str, arguments)], stderr=subprocess.DEVNULL
    ) as killed_process:
        wait_until(count_saved_rows)
        killed_process.kill()
    assert not output_path.exists()
    with (tmp_path / "out.csv.partial/lines").open("a") as lines:
        lines.write('"half of a li')

    saved_count, resumed_process = count_saved_rows(), run_command(*arguments)
    assert f"Resuming after the {saved_count:,} rows" in resumed_process.stderr
    assert "3000/3000" in resumed_process.stderr and "Wrote 3,000 rows" in resumed_process.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "rows.csv"]
    resumed_rows = read_csv(output_path)
    assert [row["row"] for row in resumed_rows] == [str(number) for number in range(2, 3002)]
    assert [row["text"] for row in resumed_rows] == [row["text"] for row in read_csv(manifest)]
    expected_rows = score_and_read(manifest, tmp_path / "expected.csv")
    assert [(row["predicted_label"], row["queue"]) for row in resumed_rows] == [
        (row["predicted_label"], row["queue"]) for row in expected_rows
    ]


def test_checkpoint_is_locked_and_resumed_only_by_same_job(tmp_path):
    output_path = tmp_path / "out.csv"
    with suppress(KeyboardInterrupt), open_journal(output_path, "one job", b"old\n") as journal:
        journal.append_line(b"line\n", Queue.SKIP)
        journal.save_checkpoint()
        with pytest.raises(SigmafuseError, match="another run"):
            score_and_read(write_text_table(tmp_path / "rows.csv", 3), output_path)
        raise KeyboardInterrupt
    scored_rows = score_and_read(tmp_path / "rows.csv", output_path)
    assert [row["row"] for row in scored_rows] == ["2", "3", "4"]
