"""The demo, and the web page that it ends on, in Chromium. The tests share one service, in order."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from footage import difference, montage, play, require
from playwright.sync_api import expect, sync_playwright
from running import kill_family

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    command = [sys.executable, Path(__file__).parents[1] / "examples" / "demo.py", "--out", out, "--stay"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield out, next(line for line in process.stdout if line.startswith("Open ")).split()[1]
            process.terminate()
            assert process.wait(60) == 0
        finally:
            if process.poll() is None:
                kill_family(process.pid)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=require("chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser, demo):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(demo[1].partition("#")[0]) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def best_start(page):
    expect(page.locator("#previews")).to_have_attribute("aria-busy", "false")
    return float(page.locator("#previews figcaption").first.inner_text().split()[0])


def test_the_demo_leaves_two_different_previews(demo):
    street, cartoon = (play((demo[0] / f"{user}-fan.gif").read_bytes())[0][0] for user in ("street", "cartoon"))
    assert difference(street, cartoon) > 20


def test_switching_users_and_dragging_out_a_gif_change_the_previews(page, demo):
    page.goto(demo[1])
    expect(page.locator("#previews figcaption").first).to_contain_text("like their GIF of street")
    assert "token" not in page.url
    page.wait_for_function(
        "() => [...document.images].every(i => i.naturalWidth) && document.querySelector('video').readyState > 1"
    )
    assert page.locator("#personal").get_attribute("d") != page.locator("#generic").get_attribute("d")
    feeds = [page.locator(f"#{side}-feed figcaption").all_inner_texts() for side in ("own", "other")]
    assert [{text.split()[0] for text in feed} for feed in feeds] == [
        {"shown", "cartoon", "car"},
        {"shown", "street", "car"},
    ]
    page.get_by_label("Watching as").select_option("cartoon-fan")
    expect(page.locator("#previews figcaption").first).to_contain_text("like their GIF of cartoon")

    page.get_by_label("Another user's id").fill("<b>new<b>")
    page.keyboard.press("Enter")
    expect(page.locator("#personal-name")).to_have_text("<b>new<b> (no history yet)")
    assert best_start(page) < 7
    box = page.locator("#curve").bounding_box()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.95 * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()
    start_s = float(page.get_by_label("From (s)").input_value())
    assert start_s == pytest.approx(0.8 * page.evaluate("document.querySelector('video').duration"), abs=0.1)
    page.get_by_role("button", name="Make GIF").click()
    expect(page.locator("#gifs")).to_contain_text(f"shown, {start_s:.1f}")
    assert best_start(page) > 7
    expect(page.locator("b")).to_have_count(0)


def test_by_keyboard_on_a_phone_with_its_errors(page, demo, tmp_path):
    address, _, link = demo[1].partition("#")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address)
    page.keyboard.press("Tab")
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    page.keyboard.press("Control+A")
    page.keyboard.type(re.search("token=([^&]+)", link)[1] + "\n")
    expect(page.locator("#gifs")).to_contain_text("None yet")

    def tab_to(locator):
        for _ in range(40):
            page.keyboard.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("the keyboard does not reach it")

    tab_to(page.get_by_role("button", name=re.compile("^street")))
    page.keyboard.press("Enter")
    expect(page.locator("#studio-title")).to_have_text("street")
    expect(page.locator("#stage")).to_be_visible()
    tab_to(page.get_by_label("From (s)"))
    page.keyboard.type("5\n")
    expect(page.get_by_role("alert")).to_contain_text("must be after start_s")
    page.keyboard.press("Tab")
    page.keyboard.type("6\n")
    expect(page.locator("#gifs")).to_contain_text("street, 5.0 to 6.0 s")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.route("**/feed?*", lambda route: route.abort())
    tab_to(page.get_by_role("button", name=re.compile("^Remove")))
    page.keyboard.press("Enter")
    expect(page.locator("#own-feed")).to_contain_text("The service cannot be reached")


def test_a_dropped_video_shows_its_progress_and_a_bad_one_its_reason(page, demo, tmp_path):
    page.goto(demo[1])
    expect(page.locator("#stage")).to_be_visible()
    data = list(montage(tmp_path / "a.mp4", [("street", 0, 10)] * 2, options={"crf": "35"}).read_bytes())
    make = """data => {
        const drop = new DataTransfer();
        drop.items.add(new File([Uint8Array.from(data)], "<i>#1?.mp4"));
        return drop;
    }"""
    page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(make, data)})
    expect(page.locator("#videos progress").first).to_be_visible()
    expect(page.locator("#studio-title")).to_contain_text("<i>#1?-")
    expect(page.locator("#videos button").first).to_contain_text("20 s")
    expect(page.locator("#stage")).to_be_visible()
    assert "<i>" not in page.locator("#feeds").inner_text()  # It is private unless the box is ticked.
    page.locator("#file").set_input_files({"name": "notes.mp4", "mimeType": "video/mp4", "buffer": b"not a video"})
    expect(page.locator("#studio-note")).to_contain_text("This video failed: not a video")
