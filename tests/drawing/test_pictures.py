import sys
from xml.etree import ElementTree

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import grader
from grader.drawing import graph, theme
from grader.drawing.cards import Card, Line, Table, Text
from grader.tracing import places


def leaf():
    return torch.ones(2, 3, requires_grad=True)


def words_in(picture, tmp_path):
    picture.save(tmp_path / "picture.svg")
    root = ElementTree.parse(tmp_path / "picture.svg").getroot()
    assert not [each for each in root.iter() if each.tag.endswith(("script", "}a", "image"))]
    return [
        "".join(each.itertext()).replace("\xa0", " ")
        for each in root.iter()
        if each.tag.endswith("}text")
    ]


def test_an_untraced_graph_shows_what_can_be_known_and_marks_the_rest(tmp_path):
    encoder = nn.Sequential(nn.Linear(3, 3))
    y = encoder(leaf()).tanh()
    y *= 2
    words = words_in(grader.draw(y.sum()), tmp_path)
    assert {
        "encoder.0.weight",
        "TanhBackward0",
        "STALE",
        "result [2, 3]",
        "saved v0, now v1",
        "line ?",
    } <= set(words)
    assert any("%%explain" in each for each in words)


def test_drawing_does_not_disturb_a_graph_and_shows_it_freed_afterwards():
    x = leaf()
    loss = x.exp().sum()
    assert "saved v0, now v0" in str(grader.draw(loss))
    loss.backward()
    assert torch.equal(x.grad, x.detach().exp())
    assert "freed by backward" in str(grader.draw(loss))


def test_drawing_does_not_rerun_a_checkpoint():
    calls = []

    def block(t):
        calls.append(1)
        return t.exp()

    with grader.trace():
        y = torch.utils.checkpoint.checkpoint(block, leaf(), use_reentrant=False)
    assert "ExpBackward0" in str(grader.draw(y)) and calls == [1]


def test_a_leaf_a_constant_and_a_non_tensor(tmp_path):
    weights = leaf()
    assert "weights" in words_in(grader.draw(weights), tmp_path)
    assert "no graph" in words_in(grader.draw(torch.ones(2)), tmp_path)[0]
    with pytest.raises(TypeError, match="takes a tensor"):
        grader.draw(3.0)


def test_shared_memory_cuts_and_the_writer_are_marked(tmp_path):
    with pytest.raises(RuntimeError), grader.trace() as trace:
        y = leaf().exp()
        frozen = y.detach() * 3
        z = y[0].sin() + frozen
        y += 1
        z.sum().backward()
    words = words_in(trace.graph(), tmp_path)
    assert words.count("memory A") == 2 and words.count("STALE") == 2
    assert {"CUT by detach", "frozen = y.detach() * 3", "WRITTEN HERE", "y += 1"} <= set(words)


@pytest.mark.parametrize(
    "text", ["</td><script>alert(1)</script>&amp; \\N", "$x^$ {a|b} ]]> é 名 \x01", theme.RED]
)
def test_source_text_stays_text(text, tmp_path):
    line = f"y.add_(len(r'{text}'))"
    program = f"y = x.exp()\n{line}\ny.sum().backward()"
    name = "<b>&$a_$.py"
    places.register_source(name, program)
    with pytest.raises(RuntimeError), grader.trace() as trace:
        exec(compile(program, name, "exec"), {"x": leaf()})
    assert line.replace("\x01", " ")[:40] in "".join(words_in(trace.graph(), tmp_path))
    assert "needs version 0, finds 1" in words_in(trace.timeline(), tmp_path)
    place = trace.findings[0].writes[0]
    html = Card(
        "bad", text, [Line("written", place), Text(text), Table([text], [[text]])]
    )._repr_html_()
    assert "<script" not in html and "<b>&$" not in html


def test_a_large_graph_is_folded_by_module_round_the_fault():
    def block():
        return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Identity())

    model = nn.Sequential(*(block() for _ in range(20)))
    model[9][2] = nn.ReLU(inplace=True)
    with pytest.raises(RuntimeError), grader.trace() as trace:
        model(leaf()).sum().backward()
    text = str(trace.graph())
    assert "STALE" in text and "model.10 … model.19" in text, text
    assert len(text.splitlines()) < 20


def test_the_timeline_of_an_optimizer_bug(tmp_path):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises(RuntimeError), grader.trace() as trace:
        loss = model(leaf()).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()
    assert [line.split()[0] for line in str(trace.timeline()).splitlines()] == [
        "save",
        "backward",
        "write",
        "backward",
    ]
    assert {"model.weight", "step", "needs version 1, finds 2"} <= set(
        words_in(trace.timeline(), tmp_path)
    )


def test_an_empty_trace_still_has_pictures(tmp_path):
    with grader.trace() as trace:
        pass
    assert "no graph" in words_in(trace.graph(), tmp_path)[0]
    assert "no timeline" in words_in(trace.timeline(), tmp_path)[0]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.png", b"\x89PNG"),
        ("a.pdf", b"%PDF"),
        ("a.HTML", b"<!doctype"),
        ("a.dot", b"digraph"),
        ("a.txt", b"leaf"),
    ],
)
def test_saving(name, start, tmp_path):
    grader.draw(leaf().exp()).save(name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match=r"\.svg"):
        grader.draw(leaf()).save("a.gif")


def test_without_graphviz_the_text_shows_with_the_install_command(monkeypatch):
    monkeypatch.setattr(graph.shutil, "which", lambda _: None)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    html = grader.draw(leaf().exp())._repr_html_()
    assert "ExpBackward0" in html and "pip install pygraphviz" in html


def test_a_long_line_is_not_wrapped_inside_a_number(tmp_path):
    text = "leaky = F.leaky_relu(x, negative_slope=0.0)"
    places.register_source("wrap.py", text)
    with grader.trace() as trace:
        exec(compile(text, "wrap.py", "exec"), {"F": nn.functional, "x": leaf()})
    assert any("0.0)" in each for each in words_in(trace.graph(), tmp_path))
