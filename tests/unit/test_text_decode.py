"""An HTML document is read as its visible text, with spans that index into the source."""

import html

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmafuse.core.limits import Limits
from sigmafuse.modalities.text.decode import decode_text
from sigmafuse.modalities.text.markup import extract_visible_text
from sigmaserve import LocalClient
from tests.support.helpers import FORMAT_3

STYLE = "<style>" + ".a > b {margin: 0; color: #333}\r\n" * 30 + "</style>"


@pytest.fixture(scope="module")
def client():
    with LocalClient(FORMAT_3, device="cpu", precision="float32") as client:
        yield client


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"<html><head><title>x</title>{STYLE}</head><body><p>a b</p></body></html>", "a b"),
        ("\ufeff<!DOCTYPE html>\r\n<HTML><BODY>a\r\n  b<BR>c</BODY></HTML>\r\n", "a b c"),
        (
            '<div dir="ltr">re<b>fund</b><div>caf&eacute;&nbsp;&#x26; R&D</div></div>',
            "refund café & R&D",
        ),
        ("<table><tr><td>a<td hidden>x<td>b</table>", "a b"),
        ('<div style="DISPLAY: none">x<div>y</div>z</div><p>a < b</p>', "a < b"),
        ("<!--[if mso]><xml>x</xml><![endif]--><p>a</p><script>if (x<y) z()</script>", "a"),
        ("Subject: refund\nFrom: a\n\n<html><body>b</body></html>", "Subject: refund From: a b"),
        (f"<html>{STYLE}<p>a truncated mai", "a truncated mai"),
        (f"<html>{STYLE}<p>a</p></html>\n-- \nfooter", "a -- footer"),
    ],
    ids=lambda value: value[:30],
)
def test_html_is_reduced_to_visible_text(source, expected):
    assert decode_text(source, Limits()) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a < b && c > d &amp; e",
        "<b>Urgent</b> please refund",
        "<div> is not centered, unlike <span>",
        "<html><body>hi</body></html> shows nothing. Why?",
        f"Why is this page blank?\n<html>{STYLE}<body>hi</body></html>",
        "<order><id>7</id></order>",
        "<ann@example.com> wrote: hi",
        "<style>p {color: red}</style>",
    ],
    ids=lambda value: value[:30],
)
def test_text_with_markup_is_unchanged(text):
    assert decode_text(text, Limits()) == text


@given(st.lists(st.sampled_from([*"a <>&;/\n\r", "<p>", "</p>", "<![", "<!--", "&lt;", "<style>"])))
def test_each_visible_character_maps_to_its_source(fragments):
    source = f"<div>{''.join(fragments)}</div>"
    text = extract_visible_text(source) or ""
    for index, character in enumerate(text):
        if character != " ":
            start, end = text.convert_to_source_span(index, index + 1)
            assert character in html.unescape(source[start:end])


def test_html_gives_result_of_visible_text(client):
    source = f"<html>{STYLE}<p>h&#111;t</p><p><b>same</b>\r\n w1</p></html>"
    actual, expected = (client.explain(text=text) for text in (source, "hot same w1"))
    assert actual.prediction == expected.prediction
    assert not actual.warnings
    spans = actual.token_sigma["text"].spans
    assert [source[start:end] for start, end in spans] == ["h&#111;t", "same", "w1"]
    np.testing.assert_allclose(
        actual.attributions["text"].values, expected.attributions["text"].values, atol=1e-5
    )
    assert actual.heatmaps == expected.heatmaps


def test_degraded_html_is_visible_text(client):
    actual, expected = (
        client.predict(text=text, degrade=0.5) for text in (f"{STYLE}<p>hot w1</p>", "hot w1")
    )
    assert actual == expected


def test_truncation_warning_counts_source_characters(client):
    source = f"{STYLE}<p>{'hot ' * 2000}</p>"
    response = client.predict(text=source)
    end = response.token_sigma["text"].spans[-1][1]
    assert f"first {end:,} of {len(source):,} characters" in response.warnings[0].message


def test_surrogate_is_replaced(client):
    assert decode_text("\ude00a \ud83d", Limits()) == "\ufffda \ufffd"
    assert client.predict(text="hot \ud83d w1") == client.predict(text="hot \ufffd w1")
