"""Redraws docs/images/view.png. In tests/: python -m viewer.screenshot"""

from pathlib import Path

from viewer.runs import janitor

from otel_replay._viewer.page import page
from otel_replay._viewer.transcript import read
from support.browser import chromium

if __name__ == "__main__":
    tape = janitor().load()
    tape.own = True
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1280, "height": 700}, color_scheme="light")
        tab.set_content(page([(read(tape), tape.trace_id)]))
        tab.keyboard.type("kkk")
        tab.screenshot(path=Path(__file__).parents[2] / "docs" / "images" / "view.png")
