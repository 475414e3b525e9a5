"""Realistic programs whose true lines are marked with # SAVE, # WRITE and # FREED."""

import re
from contextlib import nullcontext

import torch

from grader import Trace
from grader.explaining.findings import explain
from tests.programs import LEFT_TO_VERIFY, hard, marked, programs, run


def check_lines(finding, path):
    if saves := marked(path, "SAVE"):
        assert finding.saved.file == str(path)
        assert finding.saved.line in saves
    assert {place.line for place in finding.writes} == marked(path, "WRITE", "FREED")
    for _, place in explain(finding).lines:
        assert place.source in finding.message
    assert "Fix: " in finding.message


@programs("raises")
def test_a_stale_tensor_gets_both_lines_and_the_same_traceback(path):
    session = Trace()
    error = run(path, session)
    assert error and error == run(path, nullcontext())
    (finding,) = session.findings
    assert finding.kind == "stale"
    check_lines(finding, path)
    assert not session.blind_spots


@programs("silent")
def test_a_silent_fault_gets_both_lines(path):
    session = Trace()
    assert run(path, session) is None
    (finding,) = session.findings
    assert finding.kind == "silent"
    check_lines(finding, path)


@programs("other")
def test_a_neighbouring_error_gets_its_line(path):
    session = Trace()
    error = run(path, session)
    assert error and error == run(path, nullcontext())
    (finding,) = session.findings
    assert finding.kind == ("freed" if marked(path, "FREED") else "refused")
    check_lines(finding, path)


@programs("healthy")
def test_a_healthy_program_is_left_alone(path, capsys):
    assert run(path, nullcontext()) is None
    untraced = capsys.readouterr()
    session = Trace()
    assert run(path, session) is None
    assert capsys.readouterr() == untraced
    assert not session.findings
    assert not session.blind_spots


@hard(lambda path: marked(path, "WRITE") and path.stem not in LEFT_TO_VERIFY)
def test_a_hard_fault_gets_its_lines(path):
    session = Trace()
    run(path, session)
    (finding,) = session.findings
    check_lines(finding, path)


@hard(lambda path: not marked(path, "WRITE") or path.stem in LEFT_TO_VERIFY)
def test_a_program_with_no_changed_tensor_is_left_alone(path, capsys):
    outputs = []
    for context in (nullcontext(), session := Trace()):
        torch.manual_seed(0)
        assert run(path, context) is None
        printed = re.sub(r"[\d.]+ s ", "", capsys.readouterr().out)  # One times itself.
        outputs.append((printed, torch.rand(1).item()))
    assert outputs[0] == outputs[1]
    assert not session.findings
