"""`grader new`, and `build --check` catching an author's mistakes."""

import pytest

from grader import atomic
from grader.building import notebooks, scaffold, validate
from grader.checking.course import Course
from grader.classroom.create import create
from grader.errors import UnusableInput

EXERCISE, SOLUTION = (f"{top}/01-first-lesson/scaled_gate.py" for top in ("exercises", "solutions"))
LESSON = "exercises/01-first-lesson/lesson.md"


def problems(root):
    course = Course(root)
    return [
        each
        for lesson in course.lessons.values()
        for each in validate.lesson_problems(course, lesson)
    ]


def test_new_lessons_and_exercises_work_as_they_come(tmp_path):
    for lesson, exercise in ((None, None), ("02-masks", None), ("02-masks", "masked_mean")):
        scaffold.new(tmp_path, lesson, exercise)
    assert list(Course(tmp_path).lesson_of) == ["scaled_gate", "scaled_gate_2", "masked_mean"]
    assert problems(tmp_path) == []


@pytest.mark.parametrize("template", ["loop", "memory", "quiz", "lines"])
def test_each_template_works_as_it_comes(template, tmp_path):
    scaffold.new(tmp_path, "01-one", "mine", template)
    assert problems(tmp_path) == []


@pytest.mark.slow
def test_a_lesson_that_crashes_or_is_out_of_date_is_not_released(tmp_path):
    scaffold.new(tmp_path / "own", None, None)
    secret = "if True:\n    ### BEGIN SOLUTION\n    the_answer = 1\n    ### END SOLUTION"
    with open(tmp_path / "own" / LESSON, "a", encoding="utf-8") as file:
        file.write(f"\n```python\n{secret}\n```\n\n```python\nnot_defined\n```\n")
    course = Course(tmp_path / "own")
    with pytest.raises(UnusableInput, match="out of date"):
        create(tmp_path / "class", course, course.select([]))
    for path, content in notebooks.outputs(course, course.select([])).items():
        atomic.write(path, content)
        assert (b"the_answer" in content) == ("solutions" in path.parts)
    with pytest.raises(UnusableInput, match="starts `not_defined` fails. NameError"):
        create(tmp_path / "class", course, course.select([]))
    assert not (tmp_path / "class").exists()


@pytest.mark.parametrize(
    ("lesson", "exercise"),
    [
        (None, None),
        ("01-first-lesson", None),
        ("../x", None),
        ("02-a", "scaled_gate"),
        ("02-a", "a b"),
    ],
)
def test_new_overwrites_nothing(lesson, exercise, tmp_path):
    made = scaffold.new(tmp_path, None, None)
    with pytest.raises(UnusableInput):
        scaffold.new(tmp_path, lesson, exercise)
    assert {each for each in tmp_path.rglob("*") if each.is_file()} == set(made)


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (EXERCISE, "gate *= gain", "gate = gate * gain", "the starter should fail"),
        (EXERCISE, '"`*=` writes into that tensor.",', "", "Write three"),
        (
            SOLUTION,
            "return gain * torch.sigmoid(layer(x))\n",
            "return gain * torch.sigmoid(layer(x.detach()))\n",
            "finite differences",
        ),
        (
            SOLUTION,
            "return gain * torch.sigmoid(layer(x))\n",
            "y = torch.sigmoid(layer(x))\n    y.data *= gain\n    return y\n",
            "finite differences",
        ),
        (SOLUTION, '@wrong("gradient")', '@wrong("value")', "through_data should be 'value'"),
        (LESSON, "import torch\n", "", "fails in the worked notebook"),
        (LESSON, "gate += 1", "scaled_gate = 1", "rebinds"),
        (LESSON, "gate += 1", "def f(): return gain * torch.sigmoid(layer(x))", "shows the answer"),
        (LESSON, "%exercise scaled_gate", "", "add `%exercise scaled_gate`"),
    ],
)
def test_a_mistake_is_caught(file, old, new, words, tmp_path):
    scaffold.new(tmp_path, None, None)
    text = (tmp_path / file).read_text(encoding="utf-8")
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new), encoding="utf-8")
    assert any(words in each for each in problems(tmp_path))


@pytest.mark.parametrize(
    ("old", "new"), [("def case(", "def case(("), ("dice.size(3, 6)", "dice.sise(3, 6)")]
)
def test_a_broken_exercise_file_gets_one_line_with_its_place(old, new, tmp_path):
    scaffold.new(tmp_path, None, None)
    (tmp_path / EXERCISE).write_text(
        (tmp_path / EXERCISE).read_text(encoding="utf-8").replace(old, new), encoding="utf-8"
    )
    with pytest.raises(UnusableInput, match=r"scaled_gate\.py, line \d+"):
        problems(tmp_path)


def test_drift_is_noticed_and_shell_examples_stay_text(tmp_path):
    scaffold.new(tmp_path, None, None)
    with open(tmp_path / LESSON, "a", encoding="utf-8") as lesson:
        lesson.write("\n```sh\nrm -r everything\n```\n")
    course = Course(tmp_path)
    assert len(list(validate.drift(course, course.select([])))) == 2
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "Untitled.ipynb").touch()
    assert list(validate.drift(course, [])) == [] and len(list(validate.strays(course))) == 1
    shown = notebooks.lesson_cells(course, course.lesson("01"))[-2]
    assert (shown["cell_type"], shown["source"]) == ("markdown", "```sh\nrm -r everything\n```")
