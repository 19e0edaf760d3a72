"""The command-line options that control how a manifest is read."""

from tests.support.helpers import run_command


def test_train_applies_column_names_and_limits(tmp_path):
    table = tmp_path / "manifest.csv"
    table.write_text("kind,title\na,short\nb,far too long\n")
    options = ("--label-column", "kind", "--text-column", "title", "--max-text-characters", 5)
    process = run_command("train", table, "--out", tmp_path / "out", *options)
    assert process.stderr.endswith("used:\n  row 3: text: 12 characters; the limit is 5\n")
