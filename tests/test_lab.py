"""A learner's journey in JupyterLab at 1280 px, with wrong turns on the way."""

import sys

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, jupyter
from tests.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.extended]

SMALLEST_TEXT = """svgs => Math.min(...svgs.flatMap(svg => [...svg.querySelectorAll("text")].map(
    text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)))"""
OVERFLOWS = "figures => figures.some(each => each.scrollWidth > each.clientWidth + 1)"


class Lesson:
    def __init__(self, page):
        self.page = page
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.locator(".jp-Toolbar-kernelName:visible", has_text="Python").wait_for()
        self.page.get_by_text("| Idle").wait_for()

    def cell(self, text):
        return self.page.locator(".jp-CodeCell:visible", has=self.editor(text)).first

    def editor(self, text):
        return self.page.locator(".cm-content", has_text=text)

    def run(self, text, replacement=None):
        self.cell(text).locator(".cm-content").click()
        if replacement:
            self.page.keyboard.press("ControlOrMeta+a")
            self.page.keyboard.insert_text(replacement)
        self.page.keyboard.press("ControlOrMeta+Enter")

    def check(self, name, words):
        self.run(f"grader.check({name})")
        output = self.cell(f"grader.check({name})").locator(".jp-OutputArea")
        output.get_by_text(words).first.wait_for()
        return output

    def menu(self, name, command):
        self.page.get_by_role("menuitem", name=name, exact=True).click()
        self.page.locator(f".lm-Menu [data-command='{command}']").click()


def test_from_the_course_page_through_wrong_turns_to_the_next_lesson(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "03-tanh-output.ipynb").write_text("my edits", encoding="utf-8")
    with (
        chromium(height=1000) as page,
        jupyter([sys.executable, "-m", "grader", "lab", work], tmp_path) as address,
    ):
        page.goto(f"{address}/?token=test")
        page.get_by_role("link", name="Start with lesson 0").click()
        lesson = Lesson(page)
        lesson.cell("def smooth_relu").locator(".cm-lineNumbers").wait_for()

        lesson.check("smooth_relu", "Run the set-up cell")
        lesson.run("def smooth_relu")
        page.get_by_text("The set-up cell has not run").wait_for()

        lesson.menu("Run", "runmenu:run-all")
        page.get_by_text("0 of 6 points").wait_for()
        card = lesson.check("smooth_relu", "the smooth_relu cell, line 4")
        assert card.locator("svg text", has_text="WRITTEN HERE").is_visible()
        assert page.locator(".clinic svg:visible").evaluate_all(SMALLEST_TEXT) >= 13.95
        assert not page.locator(".clinic .figure").evaluate_all(OVERFLOWS)

        player = page.locator(".clinic-player:visible").first
        before = player.inner_text()
        player.get_by_role("button", name="Next").click()
        assert player.inner_text() != before

        lesson.run("def smooth_relu", "def smooth_relu(x): return x.exp().log1p()")
        lesson.check("smooth_relu", "passed")
        lesson.run("def smooth_relu", "def smooth_relu(x): return x.exp(.log1p()")
        lesson.check("smooth_relu", "syntax error on line 1")
        lesson.run("def smooth_relu", "def attempt(t): return t")
        lesson.check("smooth_relu", "Call the function")
        lesson.run("def attempt", "def smooth_relu(x):\n    while True: x = x * 1")
        lesson.check("smooth_relu", "never ends")
        lesson.run("def smooth_relu", "def smooth_relu(x):\n    while True: pass")
        lesson.check("smooth_relu", "Still running")
        lesson.menu("Kernel", "kernelmenu:interrupt")
        page.get_by_text("You interrupted the check").wait_for()

        page.get_by_role("link", name="1. An activation on part").click()
        page.get_by_role("heading", name="1. An activation on part").wait_for()
        lesson.wait_for_kernel()
        lesson.run("grader.setup")
        page.get_by_text("Ready: PyTorch").locator("visible=true").wait_for()
        assert not lesson.editor("torch.cat(").locator("visible=true").count()  # It is folded.
        lesson.run("def find_in_slices", 'def find_in_slices(): return {"box_head": (1, 2)}')
        card = lesson.check("find_in_slices", "Line 1 saved nothing")

        lesson.run(
            "def activate_part", "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
        )
        plot = lesson.cell("plt.plot").locator(".clinic svg path").first
        for theme, paper in (("Light", "rgb(255, 255, 255)"), ("Dark", "rgb(27, 30, 36)")):
            page.keyboard.press("ControlOrMeta+Shift+C")
            page.keyboard.type(f"Use Theme: JupyterLab {theme}")
            page.locator(".lm-CommandPalette-item", has_text=f"JupyterLab {theme}").first.click()
            expect(plot).to_have_css("fill", paper, timeout=30_000)
            expect(card.locator(".clinic")).to_have_css("background-color", paper)

        lesson.run("grader.progress(")
        link = page.get_by_role("link", name="See the whole course").locator("visible=true")
        with page.expect_popup() as opened:
            link.click()
        page = opened.value
        page.get_by_role("link", name="Continue with lesson 1").wait_for()
        assert "2 of 6" in page.locator("tr", has_text="What autograd remembers").inner_text()
    assert {each.name for each in work.glob("*.ipynb")} == {
        each.name for each in ROOT.glob("notebooks/*.ipynb")
    }
    assert (work / "03-tanh-output.ipynb").read_text(encoding="utf-8") == "my edits"
