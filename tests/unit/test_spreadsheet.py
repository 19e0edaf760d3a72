"""Escaping CSV cells for spreadsheets."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmafuse.data.spreadsheet import escape_cell, unescape_cell


@given(st.text("'=+-@\t 0.7/eTMar5x\n"), st.booleans())
def test_escaping_is_reversible_and_leaves_no_formula(cell, prevent_conversion):
    escaped = escape_cell(cell, prevent_conversion)
    assert unescape_cell(escaped) == cell
    assert not re.match(r"\s*[=+@]|\t|-(?![\d.]+$)", escaped)


@pytest.mark.parametrize("cell", ["E42", "T1", "e-5", "PM5"])
def test_id_that_starts_with_a_letter_is_not_escaped(cell):
    assert escape_cell(cell, prevent_conversion=True) == cell
    assert unescape_cell(escape_cell(f"'{cell}", prevent_conversion=True)) == f"'{cell}"


@pytest.mark.parametrize("cell", ["Mar 5", "April 5", "true", "FALSE"])
def test_date_or_boolean_that_starts_with_a_letter_is_escaped(cell):
    assert escape_cell(cell, prevent_conversion=True) == f"'{cell}"


@pytest.mark.parametrize("cell", ["E42", "T1", "PM5", "0.1234567891", "-1.2345678901"])
def test_escapes_in_stored_tables_are_removed(cell):
    assert unescape_cell(f"'{cell}") == cell
