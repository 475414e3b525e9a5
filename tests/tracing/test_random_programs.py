"""Random programs of ops, views and writes: traced, untraced, and as an out-of-place twin."""

import re
from contextlib import nullcontext

import torch
from hypothesis import given
from hypothesis import strategies as st

from grader import Trace
from grader.tracing import places
from tests.seeded import seeded

OPS = [
    "{a}.tanh()",
    "{a}.sin()",
    "{a}.sigmoid()",
    "{a} + {b}",
    "{a} * {b}",
    "{a} * 0.5",
    "{a}.clone()",
    "{a}.softmax(0)",
    "{a} @ {b}",
]
VIEWS = ["{a}.t()", "{a}[:]", "{a}.unsqueeze(0)[0]", "{a}.view(3, 3)"]
# Each write, and the same change to the tensor `{a}` spelled out of place.
WRITES = {
    "{a} += 0.25": "{a} + 0.25",
    "{a}.mul_(1.5)": "{a} * 1.5",
    "{a}.tanh_()": "{a}.tanh()",
    "{a}[0] = 0.5": "torch.cat([torch.full((1, 3), 0.5, dtype=torch.float64), {a}[1:]])",
    "{a}[1:] *= 2": "torch.cat([{a}[:1], {a}[1:] * 2])",
    "{a}[1:].sigmoid_()": "torch.cat([{a}[:1], {a}[1:].sigmoid()])",
    "torch._foreach_add_([{a}], 0.25)": "{a} + 0.25",
    # Adding a constant has slope 1, so hiding it can spoil the gradient only through a saved
    # tensor.
    "{a}.data += 0.25": "{a} + 0.25",
    "{a}.detach().add_(0.25)": "{a} + 0.25",
    "numpy_view = {a}.detach().numpy(); numpy_view += 0.25": "{a} + 0.25",
    "with torch.no_grad(): {a} += 0.25": "{a} + 0.25",
}
steps = st.lists(
    st.tuples(
        st.sampled_from(OPS) | st.sampled_from(VIEWS) | st.sampled_from(list(WRITES)),
        st.integers(0, 20),
        st.integers(0, 20),
    ),
    min_size=2,
    max_size=9,
)


def programs(chosen):
    """The program, its twin, and for each writing line the lines whose memory it shares."""
    real, twin = ["v0 = x * 1.0"], ["v0 = x * 1.0"]
    # In the twin, a view is a recipe for reading its base: (base, is it transposed).
    views = {"v0": ("v0", False)}
    write_lines = set()

    def read(name):
        base, transposed = views[name]
        return base + ".t()" * transposed

    for template, first, second in chosen:
        names = list(views)
        a, b, new = names[-1 - first % len(names)], names[second % len(names)], f"v{len(names)}"
        if template in WRITES:
            real.append(template.format(a=a))
            write_lines.add(len(real))
            base, transposed = views[a]
            twin.append(f"{base} = ({WRITES[template].format(a=read(a))}){'.t()' * transposed}")
        elif template in VIEWS:
            real.append(f"{new} = {template.format(a=a)}")
            views[new] = (views[a][0], views[a][1] != (template == "{a}.t()"))
        else:
            real.append(f"{new} = {template.format(a=a, b=b)}")
            twin.append(f"{new} = {template.format(a=read(a), b=read(b))}")
            views[new] = (new, False)
    real.append(f"(torch.stack([{', '.join(views)}]) * weights[:{len(views)}]).sum().backward()")
    twin.append(
        f"(torch.stack([{', '.join(map(read, views))}]) * weights[:{len(views)}]).sum().backward()"
    )
    return "\n".join(real), "\n".join(twin), write_lines


def run(text, context):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(3, 3, dtype=torch.float64, generator=generator).requires_grad_()
    weights = torch.randn(10, 3, 3, dtype=torch.float64, generator=generator)
    places.register_source("random_program.py", text)
    try:
        with context:
            exec(
                compile(text, "random_program.py", "exec"),
                {"torch": torch, "x": x, "weights": weights},
            )
    except RuntimeError as error:
        return str(error), None
    return None, x.grad


@seeded(600)
@given(steps)
def test_the_tracer_agrees_with_pytorch_and_with_the_twin(chosen):
    text, twin, write_lines = programs(chosen)
    trace = Trace()
    error, gradient = run(text, trace)
    untraced_error, untraced_gradient = run(text, nullcontext())
    assert error == untraced_error
    for finding in trace.findings:
        assert finding.saved and finding.writes, text
        assert {place.line for place in finding.writes} <= write_lines, text
        assert all(place.line > finding.saved.line for place in finding.writes), text
    if error:
        assert not trace.findings or trace.findings[0].error == error
        if "modified by an inplace operation" in error:
            assert trace.findings[0].kind == "stale", text
            now, saved = re.search(r"version (\d+); expected version (\d+)", error).groups()
            assert f"at version {saved}. It is now at version {now}." in trace.findings[0].title, (
                text
            )
        return
    assert torch.equal(gradient, untraced_gradient)
    right = torch.allclose(gradient, run(twin, nullcontext())[1], rtol=1e-12, atol=1e-12)
    assert [finding.kind for finding in trace.findings][:1] == ([] if right else ["silent"]), text
