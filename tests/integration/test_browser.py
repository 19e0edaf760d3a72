"""The playground, the API docs and a result's notebook HTML, in real Chromium."""

import base64
import json
import re
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from sigmaserve import Client
from tests.support.helpers import find_program, start_server

MARKUP = '<img src=x onerror="window.ran=1"><b>it\'s</b>'
TRANSFER_SCRIPT = """([eventType, name, type, encoded]) => {
    const files = new DataTransfer();
    const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt());
    files.items.add(new File([bytes], name, {type}));
    const options = {dataTransfer: files, clipboardData: files, bubbles: true, cancelable: true};
    const EventClass = eventType === "drop" ? DragEvent : ClipboardEvent;
    document.body.dispatchEvent(new EventClass(eventType, options));
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    loopback_only_flag = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=find_program("chromium"), args=[loopback_only_flag]
        )


@pytest.fixture
def page(browser):
    """`page.requests` lists the URLs that the page requested, all of which must be local."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, page_errors = context.new_page(), []
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", lambda error: page_errors.append(error))
        yield page
        assert not page_errors and page.evaluate("window.ran") is None
        assert all(re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url) for url in page.requests)


def open_page(page, server, path="/"):
    page.goto(str(server.base_url.join(path)))


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def transfer_file(page, event_type, name, media_type, content):
    expect(page.locator("#request")).to_be_visible()
    page.evaluate(
        TRANSFER_SCRIPT, [event_type, name, media_type, base64.b64encode(content).decode()]
    )


def run_copied_curl(page, directory):
    click_button(page, "Copy as curl")
    expect(page.locator("#curl-note")).to_contain_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    return json.loads(
        subprocess.run(command, shell=True, cwd=directory, capture_output=True).stdout
    )


def get_headline(page):
    return page.locator(".headline bdi")


@pytest.mark.parametrize(
    ("example", "label", "heatmap_count"),
    [
        ("Photo and title", "cat", 2),
        ("Photo alone", "coffee", 1),
        ("Text alone", "cat", 1),
        ("Speech", "coffee", 1),
        ("Video with sound", "rocket", 2),
    ],
)
def test_example_button_shows_prediction(
    page, builtin_server, example, label, heatmap_count, tmp_path
):
    open_page(page, builtin_server)
    click_button(page, example)
    expect(get_headline(page)).to_have_text(label)
    expect(page.locator("#heatmaps > *")).to_have_count(2 * heatmap_count)
    expect(page.locator("#subsets article")).to_have_count(2**heatmap_count - 1)
    assert run_copied_curl(page, tmp_path)["prediction"]["labels"] == [label]


def test_excluding_a_modality_sends_no_request(page, builtin_server):
    open_page(page, builtin_server)
    click_button(page, "A title that conflicts")
    expect(page.locator("#prediction")).to_contain_text("point to different labels")
    request_count = len(page.requests)
    page.get_by_role("switch", name="image").uncheck()
    expect(get_headline(page)).to_have_text("dog")
    page.get_by_role("switch", name="text").uncheck()
    expect(page.locator("#prediction")).to_contain_text("Every input is off")
    page.get_by_role("switch", name="image").check()
    expect(get_headline(page)).to_have_text("coffee")
    expect(page.locator("#contributions")).to_contain_text("The text would take")
    assert len(page.requests) == request_count


def test_degrade_slider_raises_sigma_by_keyboard_in_narrow_viewport(page, builtin_server):
    def focus_by_tabbing(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"{selector} cannot be reached")

    def read_sigma():
        expect(page.locator("#result[aria-busy=false]")).to_be_visible()
        alt_text = page.locator("#heatmaps img").first.get_attribute("alt")
        return float(re.search(r"\d\.\d+", alt_text)[0])

    page.set_viewport_size({"width": 340, "height": 700})
    open_page(page, builtin_server)
    expect(page.locator("#request")).to_be_visible()
    focus_by_tabbing("#examples button")
    page.keyboard.press("Enter")
    sigmas = [read_sigma()]
    expect(page.locator("#prediction")).to_be_in_viewport()
    focus_by_tabbing("#degrade")
    for keys in (["ArrowRight"] * 6, ["End"], ["Home"]):
        for key in keys:
            page.keyboard.press(key)
        sigmas.append(read_sigma())
    assert sigmas[3] == sigmas[0] < sigmas[1] < sigmas[2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_markup_is_escaped_and_copied_curl_reproduces_response(
    page, builtin_server, flower, tmp_path
):
    name, text = 'it\'s; a "<i>" $HOME.jpg', f"@{MARKUP}\n😀 a flower $(false)"
    (tmp_path / name).write_bytes(flower)
    open_page(page, builtin_server)
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_label("Labels").fill(f"{MARKUP} flower, 2, 1")
    with page.expect_response("**/explain") as response:
        transfer_file(page, "drop", name, "image/jpeg", flower)
    expect(get_headline(page)).to_have_text(f"{MARKUP} flower")
    expect(page.locator(".bar bdi").first).to_have_text(f"{MARKUP} flower")
    expect(page.locator(".attribution figcaption")).to_have_text(
        f"text: evidence for {MARKUP} flower"
    )
    assert page.locator(".tokens").all_text_contents() == [text, text]
    assert "flower" in page.locator(".tokens span").all_text_contents()
    expect(page.locator("main b, main i")).to_have_count(0)

    assert run_copied_curl(page, tmp_path)["subsets"] == response.value.json()["subsets"]


def test_error_shows_message_and_clears_previous_result(page, builtin_server, flower):
    open_page(page, builtin_server)
    click_button(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("Add an input first")
    transfer_file(page, "paste", "image.png", "image/png", flower)
    expect(get_headline(page)).to_have_text("flower")
    transfer_file(page, "drop", "notes.pdf", "application/pdf", b"%PDF")
    expect(page.get_by_role("alert")).to_contain_text("notes.pdf does not look like a picture")
    with page.expect_file_chooser() as chooser:
        click_button(page, "Add audio")
    chooser.value.set_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": b"no sound"})
    expect(page.get_by_role("alert")).to_contain_text("The audio cannot be used: not a readable")
    expect(page.locator("#result")).to_be_hidden()
    click_button(page, "Remove audio")
    expect(get_headline(page)).to_have_text("flower")


def test_playground_serves_trained_model_with_api_key(page, shapes_bundle, circle):
    with start_server(shapes_bundle, "--api-key", "s3cret") as server:
        open_page(page, server)
        for key in ("wröng", "s3cret"):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_be_visible(visible=key != "s3cret")
        transfer_file(page, "paste", "image.png", "image/png", circle)
        expect(get_headline(page)).to_have_text("circle")
        page.get_by_label("The prediction set holds").select_option("0.99")
        expect(page.locator("#prediction .chip")).to_have_count(3)
        expect(page.locator("#notices")).to_contain_text("needs 99 calibration rows")
        expect(page.get_by_label("Labels")).to_be_hidden()
        expect(page.locator(".slot")).to_have_count(1)
        click_button(page, "Copy as curl")
        expect(page.locator("#curl")).to_have_value(re.compile(r"Bearer \$SIGMASERVE_API_KEY"))
        assert server.get("/static/docs/swagger-ui.css").status_code == 200
    click_button(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


@pytest.mark.parametrize("field_name", ["text", "image"])
def test_swagger_ui_submits_form_with_empty_fields(page, builtin_server, flower, field_name):
    open_page(page, builtin_server, "/docs")
    page.get_by_text("/predict", exact=True).click()
    click_button(page, "Try it out")
    field = page.locator(f"tr[data-property-name={field_name}] input").first
    if field_name == "text":
        field.fill("a rose in bloom")
    else:
        field.set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": flower})
    with page.expect_response("**/predict") as response:
        click_button(page, "Execute")
    result = response.value.json()
    assert (result["modalities"], result["warnings"]) == ([field_name], [])
    assert len(result["subsets"][field_name]["probabilities"]) > 100


def test_swagger_ui_submits_list_fields(page, builtin_server):
    open_page(page, builtin_server, "/docs")
    page.get_by_text("/predict", exact=True).click()
    click_button(page, "Try it out")
    page.locator("tr[data-property-name=text] input").first.fill("a kitten")
    for label in ("cat, tame", "dog"):
        click_button(page, "Add string item")
        page.locator("tr[data-property-name=labels] input[type=text]").last.fill(label)
    page.locator("tr[data-property-name=include] select").select_option(["subsets", "heatmaps"])
    with page.expect_response("**/predict") as response:
        click_button(page, "Execute")
    assert list(response.value.json()["subsets"]["text"]["probabilities"]) == ["cat, tame", "dog"]


def test_notebook_html_shows_table_and_heatmaps(page, builtin_server, flower):
    with Client(str(builtin_server.base_url), trust_env=False) as client:
        result = client.explain(image=flower, text="a rose", labels=[f"{MARKUP} flower", "truck"])
    page.set_content(result._repr_html_())
    expect(page.locator("td:first-child")).to_have_text(["image", "text", "image+text"])
    expect(page.locator("td:nth-child(2)").last).to_have_text(f"{MARKUP} flower")
    assert (
        page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 4
    )
    assert len(repr(result)) < 5000
