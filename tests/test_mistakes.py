"""A learner's ordinary mistakes, in a real kernel whose front end sends no cell ids."""

import pytest

from tests.helpers import ROOT, cell_with_id, read_notebook
from tests.kernel import started

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mistakes")]

LESSON = read_notebook(ROOT / "notebooks" / "02-relu-scale.ipynb")
SETUP, STARTER, CHECK = (
    cell_with_id(LESSON, each).source for each in ("setup", "doubled_relu", "doubled_relu-check")
)
RIGHT = STARTER.replace("out *= 2", "out = out * 2")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with started(tmp_path_factory.mktemp("kernel")) as running:
        assert "Run the set-up cell" in running(CHECK)
        assert "set-up cell, run that first" in running("%%explain\ntorch.ones(1)")
        assert "Ready" in running(SETUP)
        assert "has not run yet" in running(CHECK)
        yield running


@pytest.mark.parametrize(
    ("edited", "words"),
    [
        (RIGHT.replace("* 2", "* (2"), "syntax error on line 4"),
        (RIGHT.replace("def doubled_relu", "def my_fix"), "defines `my_fix` and not"),
        ("def double_relu(x):\n    return x", "defines `double_relu` and not"),
        ("undefined\ndef doubled_relu(x):\n    return x", "stopped before it reached the `def`"),
    ],
)
def test_an_old_definition_is_not_graded(run, edited, words):
    run(RIGHT)
    assert "passed" in run(CHECK)
    run(edited)
    said = run(CHECK)
    assert words in said and "passed" not in said


def test_other_cells_do_not_get_in_the_way(run):
    for cell in (RIGHT, "def (", "def other_relu(x):\n    return x.relu() * 3", "1 / 0"):
        run(cell)
    assert "passed" in run(CHECK)


def test_magics_and_blank_lines_in_the_answers_cell_are_no_syntax_error(run):
    for lead in ("\n%pwd\n", "%%time\n!echo\n"):
        run(lead + RIGHT)
        assert "passed" in run(CHECK)


def test_a_timed_definition_keeps_its_source_and_its_lines(run):
    run("%%time\n" + STARTER)
    run("%%time\ndef unrelated():\n    pass")
    assert "written: the doubled_relu cell, line 5\n      out *= 2" in run(CHECK)


def test_an_endless_loop_is_stopped_and_the_kernel_lives(run):
    run("def doubled_relu(x):\n    while True:\n        x = x * 1")
    assert "never ends" in run(CHECK)
    assert "42" in run("import gc; gc.collect(); 6 * 7")


def test_an_interrupted_check_shows_the_learners_line(run):
    run("import time\ndef doubled_relu(x):\n    open('one', 'w').close(); time.sleep(9)")
    said = run(CHECK, interrupt_when="one")
    assert "the doubled_relu cell, line 3" in said and ".py" not in said


def test_an_interrupted_explain_keeps_its_findings(run):
    said = run(
        "%%explain\ny = torch.ones(2, requires_grad=True).exp()\ny.data += 1\n"
        "y.sum().backward()\nfor n in range(10**9):\n"
        "    y = y * 1 if n != 50_000 else open('two', 'w').close() or y",
        interrupt_when="two",
        and_shows="Still running",
    )
    assert "You interrupted" in said and "written: this cell, line 3" in said
    assert ".py" not in said and "Still running" in said
    assert "42" in run("del y; 6 * 7")


def test_a_forward_pass_alone(run):
    said = run("%%explain\nh = torch.ones(2, requires_grad=True).exp()\nh += 1")
    assert "Backward will fail here" in said and "written: this cell, line 3" in said


def test_a_module_goes_by_the_name_that_called_it(run):
    run("layer = nn.Sequential(nn.Linear(2, 2), nn.Tanh())\nencoder = layer")
    said = run("%%explain\nencoder(torch.ones(2)).mul_(2).sum().backward()")
    assert "in module `encoder.1`" in said and "layer" not in said.partition("Why")[0]
