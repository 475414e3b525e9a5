"""Faults planted in real models. They need transformers, torchvision and a download."""

import re
import sys

import pytest
import torch

import grader

pytestmark = pytest.mark.slow
SCREEN = (1000, 1000)


def here():
    return sys._getframe(1).f_lineno


def assert_fits_a_screen(trace, tmp_path):
    trace.graph().save(tmp_path / "graph.svg")
    svg = (tmp_path / "graph.svg").read_text(encoding="utf-8")
    size = tuple(map(int, re.search(r'width="(\d+)" height="(\d+)"', svg).groups()))
    assert size[0] <= SCREEN[0] and size[1] <= SCREEN[1]
    assert "nodes folded" in svg


def gradients(model):
    found = [each.grad.clone() for each in model.parameters()]
    model.zero_grad()
    return found


@pytest.fixture
def resnet():
    return pytest.importorskip("torchvision").models.resnet18(num_classes=10)


@pytest.fixture
def gpt():
    transformers = pytest.importorskip("transformers")
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()


def test_a_healthy_resnet(resnet, tmp_path):
    images = torch.randn(2, 3, 64, 64)
    resnet(images).square().mean().backward()
    untraced = gradients(resnet)
    with grader.trace() as trace:
        resnet(images).square().mean().backward()
    assert not trace.findings and not trace.blind_spots
    assert all(map(torch.equal, gradients(resnet), untraced))
    assert_fits_a_screen(trace, tmp_path)


def test_a_resnet_whose_residual_add_overwrites_a_relu(resnet, tmp_path):
    block = resnet.layer3[0]
    block.bn2 = torch.nn.Sequential(block.bn2, torch.nn.ReLU())
    with pytest.raises(RuntimeError, match="inplace"), grader.trace() as trace:
        loss, line = resnet(torch.randn(2, 3, 64, 64)).square().mean(), here()
        loss.backward()
    (finding,) = trace.findings
    assert (finding.saved.line, finding.saved.module) == (line, "resnet.layer3.0.bn2.1")
    write = finding.writes[0]
    assert (write.line, write.module, write.inside.source) == (
        line,
        "resnet.layer3.0",
        "out += identity",
    )
    assert "torchvision/models/resnet.py" in finding.message
    assert_fits_a_screen(trace, tmp_path)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_healthy_distilgpt2(gpt, checkpointed, tmp_path):
    if checkpointed:
        gpt.gradient_checkpointing_enable()
    tokens = torch.arange(24).view(2, 12)
    torch.manual_seed(0)
    gpt(tokens, labels=tokens, use_cache=False).loss.backward()
    untraced = gradients(gpt)
    torch.manual_seed(0)
    with grader.trace() as trace:
        gpt(tokens, labels=tokens, use_cache=False).loss.backward()
    assert not trace.findings and not trace.blind_spots
    assert all(map(torch.equal, gradients(gpt), untraced))
    assert_fits_a_screen(trace, tmp_path)


def test_distilgpt2_with_a_steering_hook_that_writes(gpt, tmp_path):
    def steer(module, args, output):
        args[0].add_(0.1)

    gpt.transformer.h[3].ln_2.register_forward_hook(steer)
    tokens = torch.arange(24).view(2, 12)
    with pytest.raises(RuntimeError, match="inplace"), grader.trace() as trace:
        gpt(tokens, labels=tokens).loss.backward()
    (finding,) = trace.findings
    assert finding.saved.module == "gpt.transformer.h.3.ln_2"
    assert "modeling_gpt2.py" in finding.saved.inside.file
    assert finding.writes[0].source == "args[0].add_(0.1)"
    assert_fits_a_screen(trace, tmp_path)


def test_distilgpt2_with_a_fused_step_before_backward(gpt, tmp_path):
    optimizer = torch.optim.SGD(gpt.parameters(), lr=1e-3, fused=True)
    tokens = torch.arange(24).view(2, 12)
    with grader.trace() as trace:
        first, second = (gpt(row[None], labels=row[None]).loss for row in tokens)
        first.backward()
        optimizer.step()
        second.backward()
    (finding,) = trace.findings
    assert (finding.kind, finding.writes[0].source) == ("silent", "optimizer.step()")
    assert_fits_a_screen(trace, tmp_path)
