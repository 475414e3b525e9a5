"""The measured harm, against the gradient of the same program without its write."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import grader
from grader.tracing import snapshots
from grader.tracing.schedule import SHORT_RUN


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.kept = {"input": t.detach()}
        return t**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.kept["input"] ** 2


def offloaded(layer, t):
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each, lambda each: each):
        return layer(t)


SAVERS = {
    "node": lambda layer, t: layer(t.sin()),
    "ctx": lambda layer, t: layer(Cube.apply(t)),
    "hooks": offloaded,
    "checkpoint": lambda layer, t: checkpoint(lambda u: layer(u.sin()), t, use_reentrant=False),
}
WRITERS = {
    "data": lambda t: t.data.mul_(1.5),
    "numpy": lambda t: t.detach().numpy().__imul__(1.5),
    "one row": lambda t: t.data[1].zero_(),
}


def gradients(saver, write):
    torch.manual_seed(0)
    model = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("first", "second", "last")})
    hidden = model.first(torch.randn(3, 4))
    loss = model.last(saver(model.second, hidden).tanh()).square().sum()
    write(hidden)
    loss.backward()
    return {f"model.{name}": each.grad for name, each in model.named_parameters()}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("saver", SAVERS)
def test_the_error_and_its_reach_are_the_true_ones(saver, writer):
    meant = gradients(SAVERS[saver], lambda _: None)
    with grader.trace() as trace:
        actual = gradients(SAVERS[saver], WRITERS[writer])
    assert all(
        map(torch.equal, actual.values(), gradients(SAVERS[saver], WRITERS[writer]).values())
    )
    moved = {name: actual[name] - meant[name] for name in meant}
    errors = {name: float(each.norm() / meant[name].norm()) for name, each in moved.items()}
    errors = {name: error for name, error in errors.items() if error}
    (finding,) = trace.findings
    assert {leaf.name: leaf.error for leaf in finding.harm.leaves} == pytest.approx(errors, 1e-3)
    sizes = [torch.cat([part[name].flatten() for name in errors]).norm() for part in (moved, meant)]
    assert finding.gradient_error == pytest.approx(float(sizes[0] / sizes[1]), 1e-3)


def test_past_the_cap_on_copies_the_harm_is_said_to_be_unmeasured(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_BYTES", 0)
    monkeypatch.setattr(snapshots, "ROUTINE_BYTES", 0)
    with grader.trace() as trace:
        gradients(SAVERS["node"], WRITERS["data"])
    (finding,) = trace.findings
    assert finding.gradient_error is None and "was not measured" in finding.message


def train(fault, when):
    """Healthy but for one step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=fault == "fused")
    for step in range(when + 2):
        now = fault if step == when else ""
        hidden = model[:2](torch.randn(3, 4))
        loss = model[2](hidden).square().mean()
        if now in WRITERS:
            WRITERS[now](hidden)
        if now == "in place":
            hidden += 1
        if now in ("step", "fused"):
            optimizer.step()
        optimizer.zero_grad()
        loss.backward(retain_graph=now == "retained")
        optimizer.step()
        if now in ("twice", "retained"):
            loss.backward()


@pytest.mark.parametrize("when", [5, SHORT_RUN + 5])
@pytest.mark.parametrize(
    ("fault", "kind", "written"),
    [
        ("data", "silent", "t.data.mul_"),
        ("numpy", "silent", ""),
        ("fused", "silent", "optimizer.step()"),
        ("in place", "stale", "hidden += 1"),
        ("step", "stale", "optimizer.step()"),
        ("retained", "stale", "optimizer.step()"),
        ("twice", "freed", "loss.backward(retain"),
    ],
)
def test_a_fault_in_one_late_pass_is_found(fault, kind, written, when):
    with grader.trace() as trace:
        try:
            train(fault, when)
        except RuntimeError:
            assert kind != "silent"
    finding = trace.findings[0]
    assert finding.kind == kind and "model[" in finding.saved.source
    assert written in (finding.writes or finding.between)[0].source
    assert (finding.gradient_error is not None) == (kind == "silent")
    assert not trace.blind_spots
