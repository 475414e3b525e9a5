"""Notebook JSON, written the same way byte for byte each time."""

import json
from typing import Any

Json = dict[str, Any]

ANSWER_TAG = "shows-answer"
NEXT_TAG = "next-lesson"
_FOLDED = "jp-MarkdownHeadingCollapsed"


def markdown(source: str, **metadata: Any) -> Json:
    return {"cell_type": "markdown", "metadata": metadata, "source": source}


def code(source: str, **metadata: Any) -> Json:
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": metadata,
        "outputs": [],
        "source": source,
    }


def folded_heading(source: str, name: str, **metadata: Any) -> Json:
    """Its section starts closed. Colab goes by `id`, which `dump` lists in the notebook."""
    return markdown(source, **metadata, id=name, **{_FOLDED: True})


def nbgrader(grade_id: str, solution: bool = False, points: int | None = None) -> Json:
    marks = {
        "grade_id": grade_id,
        "grade": points is not None,
        "solution": solution,
        "locked": not solution,
    }
    return {**marks, "schema_version": 3, "task": False} | (
        {} if points is None else {"points": points}
    )


def grade_id(cell: Json) -> str:
    return cell["metadata"].get("nbgrader", {}).get("grade_id", "")


def is_answer(cell: Json) -> bool:
    return bool(cell["metadata"].get("nbgrader", {}).get("solution"))


def has_tag(cell: Json, tag: str) -> bool:
    return tag in cell["metadata"].get("tags", [])


def check_id(exercise: str) -> str:
    return f"{exercise}-check"


def _is_folded(cell: Json) -> bool:
    return _FOLDED in cell["metadata"] and "id" in cell["metadata"]


def dump(cells: list[Json], indent: int | None = 1) -> bytes:
    """Without an indent, it is several times as fast."""
    numbered = [
        {
            **cell,
            "id": grade_id(cell)[:64] or cell["metadata"].get("id") or f"cell-{number}",
            "source": cell["source"].splitlines(keepends=True),
        }
        for number, cell in enumerate(cells)
    ]
    folded = [cell["metadata"]["id"] for cell in cells if _is_folded(cell)]
    notebook = {
        "cells": numbered,
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
            **({"colab": {"collapsed_sections": folded}} if folded else {}),
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return (json.dumps(notebook, indent=indent, sort_keys=True, ensure_ascii=False) + "\n").encode()


def load(content: bytes) -> list[Json]:
    return [{**cell, "source": "".join(cell["source"])} for cell in json.loads(content)["cells"]]
