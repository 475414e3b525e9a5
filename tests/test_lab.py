"""A learner's first minutes, in JupyterLab."""

import sys

import pytest

from tests.browser import chromium, jupyter
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def test_run_a_lesson_see_the_graph_type_the_fix_see_the_pass(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "01-partial-relu.ipynb").write_text("my edits", encoding="utf-8")
    with (
        chromium(height=12_000) as page,
        jupyter([sys.executable, "-m", "grader", "lab", work], tmp_path) as address,
    ):
        page.goto(f"{address}/?token=test")
        page.get_by_role("heading", name="0. What autograd remembers").wait_for()
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        page.get_by_text("0 of 6 points").wait_for()
        verdict = page.locator(".clinic", has_text="smooth_relu: not solved yet")
        assert verdict.locator("svg text", has_text="WRITTEN HERE").is_visible()

        page.locator(".jp-CodeCell .cm-content", has_text="def smooth_relu").click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type("def smooth_relu(x): return x.exp().log1p()")
        page.keyboard.press("Shift+Enter")
        page.keyboard.press("Shift+Enter")
        page.locator(".clinic.good", has_text="smooth_relu: passed").wait_for()
    assert {each.name for each in work.glob("*.ipynb")} == {
        each.name for each in ROOT.glob("notebooks/*.ipynb")
    }
    assert (work / "01-partial-relu.ipynb").read_text(encoding="utf-8") == "my edits"
