"""The field guide says what the installed PyTorch does."""

import re

import pytest

from docs import saved_table

GUIDE = saved_table.GUIDE.read_text(encoding="utf-8")


def test_the_table_is_what_this_pytorch_gives():
    assert saved_table.updated(GUIDE) == GUIDE, "Run python docs/saved_table.py."


def test_an_edited_table_is_put_right():
    edited = GUIDE.replace("`relu(x)`, ", "")
    assert edited != GUIDE
    assert saved_table.updated(edited) == GUIDE


def test_a_guide_without_its_markers_is_refused():
    with pytest.raises(ValueError, match="saved-table"):
        saved_table.updated(GUIDE.replace("<!-- saved-table -->", ""))


def test_every_link_leads_to_a_notebook():
    links = re.findall(r"\]\((.+?)\)", GUIDE)
    assert links
    assert [link for link in links if not (saved_table.GUIDE.parent / link).is_file()] == []
