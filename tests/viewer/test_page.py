"""The page, in a real browser."""

import json
import os
import re
import stat
import tempfile
import webbrowser
from pathlib import Path

import pytest
from viewer.runs import hostile, janitor

from support.browser import chromium, find_chromium
from support.provider import Provider
from support.scripted import Script, long_run


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not find_chromium():
        pytest.skip("Chromium is not on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def view(browser, cli, store):
    """Opens runs' page, which must then load nothing else and log no error."""
    problems, pages = [], []

    def open_page(*scripts, width=1280, **options):
        cli("view", *(script.save(store) for script in scripts), "-o", "page.html")
        address = Path("page.html").resolve().as_uri()
        page = browser.new_page(viewport={"width": width, "height": 760}, **options)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == address or problems.append(request.url))
        page.goto(address)
        page.wait_for_selector(".tick")
        page.problems = problems
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def chosen(page):
    return int(page.locator("#details h2 .number").first.text_content())


def row(page, number):
    return page.locator(f"#row-{number - 1}")


def request_shown(page):
    page.keyboard.press("2")
    if page.locator(".raw .more").count():
        page.click(".raw .more")
    return page.text_content(".raw")


def test_the_page_is_private_and_opened_in_the_browser(cli, store, monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", opened.append)
    trace = janitor().save(store)
    result = cli("view", trace)
    path = Path(result.stdout.strip())
    assert opened == [path.as_uri()] and "No browser was found" in result.stderr
    Path("old.html").touch(0o644)
    cli("view", trace, "-o", "old.html")
    assert len(opened) == 1
    assert stat.S_IMODE(os.stat(path).st_mode) == stat.S_IMODE(os.stat("old.html").st_mode) == 0o600


@pytest.mark.full
def test_an_airline_run_is_browsed_by_keyboard(view, airline_runs):
    messages = max((run["messages"] for run in airline_runs), key=len)
    script = Script("airline", command=["python", "agent.py"]).conversation(messages).close()
    page, tape = view(script), script.load()
    assert page.get_by_role("option").count() == len(tape) + 1
    assert messages[1]["content"] in page.text_content("#details")
    last = [step for step in tape if step.kind == "model"][-1]
    page.keyboard.type("j" * (last.number - 1))
    assert chosen(page) == last.number
    assert messages[1]["content"] not in page.text_content("#details")
    page.get_by_text("Show the whole conversation").press("Enter")
    assert messages[1]["content"] in page.text_content("#details")
    assert json.loads(request_shown(page)) == json.loads(last.body)
    assert page.text_content(".fork code") == f"otel-replay replay {tape.trace_id} --fork-at {last.number}"


@pytest.mark.full
def test_a_run_of_1000_steps_is_small_searchable_and_whole(view):
    script = long_run(500)
    page, tape = view(script), script.load()
    assert os.path.getsize("page.html") < 3.5 * 500 * 2000  # its requests come to 280 MB
    page.keyboard.press("End")
    page.keyboard.type("kk")
    assert chosen(page) == 999
    assert json.loads(request_shown(page)) == json.loads(tape.step(999).body)
    # The axis follows the rows in view, so a step of a 500th of the run still has a length.
    page.wait_for_function("() => document.querySelector('#row-998 .bar').offsetWidth > 8")
    page.keyboard.type("1/PAGE 321 holds")
    assert (page.text_content("#count"), chosen(page)) == ("2 of 1,000", 644)
    assert page.text_content("#details mark") == "page 321 holds"
    page.keyboard.press("Enter")
    assert chosen(page) == 645
    page.keyboard.press("Escape")
    assert page.locator(".row:not([hidden])").count() == 1001


@pytest.mark.full
def test_concurrent_steps_overlap_and_a_tools_steps_lie_within_it(view):
    page = view(janitor())
    bars = {n: row(page, n).locator(".bar").bounding_box() for n in (1, 2, 3, 4, 8, 11)}
    spans = {n: (round(box["x"]), round(box["x"] + box["width"])) for n, box in bars.items()}
    assert spans[1][1] == spans[2][0] == spans[3][0] == spans[4][0]
    assert spans[2][1] < spans[4][1] < spans[3][1]
    assert spans[8][0] <= spans[11][0] < spans[11][1] <= spans[8][1]


@pytest.mark.full
def test_a_failed_run_opens_at_its_last_error_and_n_goes_round_the_others(view):
    page = view(janitor())
    assert "release-4.2 is missing" in page.text_content("#verdict")
    assert chosen(page) == 15
    page.keyboard.type("nn")
    assert chosen(page) == 11
    page.keyboard.press("3")
    assert "index is rebuilding" in page.text_content(".raw")


@pytest.mark.full
def test_the_fork_command_is_copied(view):
    page = view(janitor(), permissions=["clipboard-read", "clipboard-write"])
    row(page, 7).click()
    page.keyboard.press("c")
    page.get_by_text("Copied").wait_for()
    assert re.fullmatch(
        r"otel-replay replay \w{32} --fork-at 7", page.evaluate("navigator.clipboard.readText()")
    )


@pytest.mark.full
def test_two_runs_open_side_by_side_at_their_first_divergence(view):
    page = view(janitor(), janitor(careful=True))
    assert "First divergence at step 8" in page.text_content("#verdict")
    left, right = page.locator("article").all()
    assert left.bounding_box()["x"] < right.bounding_box()["x"]
    assert "release-4.2" in right.locator("mark.differs").text_content()
    page.keyboard.press("n")
    assert chosen(page) == 11


@pytest.mark.full
def test_a_step_that_one_run_lacks_is_shown_alone(view):
    page = view(Script().close(), Script().tool("extra", {}).close())
    assert page.locator("article").all_text_contents()[0] == "A does not make this call."


@pytest.mark.full
def test_the_theme_follows_the_system_and_can_be_switched(view):
    page = view(janitor(), color_scheme="dark")
    red = "() => +getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert page.evaluate(red) < 50
    page.keyboard.press("t")
    assert page.evaluate(red) == 255


@pytest.mark.full
def test_a_phone_needs_no_sideways_scrolling(view):
    page = view(janitor(), hostile(), width=380)
    for part in ("html", "#details", "#steps"):
        assert page.locator(part).evaluate("node => node.scrollWidth <= node.clientWidth")


@pytest.mark.full
def test_a_growing_prompt_is_stored_once_and_shown_whole(view):
    script, prompt = Script(), ""
    for turn in range(100):
        prompt += f"😀 {turn} {os.urandom(500).hex()}\r\n"
        script.exchange({"prompt": prompt, "seed": 2**70}, {"choices": [{"text": "go on"}]})
    page = view(script.close())
    assert os.path.getsize("page.html") < 6 * len(prompt)
    row(page, 100).click()
    assert json.loads(request_shown(page)) == {"prompt": prompt, "seed": 2**70}


@pytest.mark.full
def test_nothing_on_a_tape_acts_on_the_page(view):
    for page in (view(hostile()), view(hostile(), hostile("other"))):
        page.keyboard.press("Home")
        for key in "123j123j123j":
            page.keyboard.press(key)
            shown = page.text_content("main")
            assert "<img src=x" in page.text_content("#details")
            assert not re.search("[\x1b\x9b\u202e]", shown)
        page.keyboard.type("/[red](")
        assert page.text_content("#count").startswith("0 of")
        assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [
            None,
            0,
            2,
        ]


@pytest.mark.full
def test_the_pages_policy_refuses_the_network(view):

    page = view(Script().close())
    with Provider() as server:
        assert (
            page.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => true, () => false)", server.url)
            is False
        )
    assert server.requests == []
    assert "Content Security Policy" in page.problems[0]
    page.problems.clear()
