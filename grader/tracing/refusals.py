"""Explain the writes and views that PyTorch refuses on the spot.

These are all plain RuntimeErrors, so only a phrase of the message tells them apart.
"""

import re
from typing import NamedTuple

from torch import Tensor

from grader.tracing import backward, internals, nodes, places, records, snapshot
from grader.tracing.findings import Finding
from grader.tracing.log import Log
from grader.tracing.nodes import Call
from grader.tracing.places import Place


class _Rule(NamedTuple):
    pattern: str
    title: str
    why: str
    fix: str
    no_fix: str = ""


_DATA = "Writing through `.data` gets past the check by hiding the write from autograd."
_RULES = (
    _Rule(
        r"leaf variable (that requires grad|has been moved)",
        "PyTorch refused a write to a leaf tensor, or to a view of one.",
        "A leaf is where backward stops and `.grad` is filled in. A recorded write would turn it "
        "into the result of an operation, and it would stop being a leaf.",
        "If this is an update or an initialisation, do it inside `with torch.no_grad():`, after "
        "backward. If it is part of the model, compute a new tensor, or write to `x.clone()`.",
        _DATA + " `w = w - step` makes a new tensor, and the leaf is never updated.",
    ),
    _Rule(
        r"returns multiple views",
        "PyTorch refused a write to a tensor that `split`, `chunk` or `unbind` cut into views.",
        "The pieces share one block of memory and one backward node, and autograd cannot rewrite "
        "the history of one piece alone. Looping over a tensor calls `unbind` too.",
        "Compute a new tensor (`q = q * scale`), or clone the piece before the write.",
        _DATA,
    ),
    _Rule(
        r"view was created in (no_grad|inference) mode",
        "PyTorch refused a write to a view that was made while autograd was off.",
        "The view has no link to its base in the graph, so autograd cannot tell whether the write "
        "should count towards the base's gradient.",
        "Take the view and write to it in the same mode: both outside `no_grad` if the gradient "
        "should flow, both inside if not.",
    ),
    _Rule(
        r"view was created inside a custom function",
        "PyTorch refused a write to a view that a custom Function returned.",
        "Recording the write would replace that Function's own backward. A module with a full "
        "backward hook passes its inputs and outputs through such a Function.",
        "Make the write out of place (`inplace=False`, `x = x + y`), or clone the tensor first.",
    ),
    _Rule(
        r"inference tensors cannot be saved",
        "This line needs to save a tensor that was made under `torch.inference_mode()`.",
        "Such a tensor has no version counter, so autograd could not tell if it changed. It has "
        "often been cached during a validation pass.",
        "Make it under `torch.no_grad()` instead, or `.clone()` it outside inference mode.",
        "`.detach()` gives another inference tensor.",
    ),
    _Rule(
        r"inplace update to inference tensor",
        "PyTorch refused a write to a tensor that was made under `torch.inference_mode()`.",
        "Such a tensor has no version counter, so it may change only inside inference mode.",
        "Make it under `torch.no_grad()` instead, or `.clone()` it outside inference mode.",
    ),
    _Rule(
        r"more than one element of the written-to tensor",
        "PyTorch refused a write to a tensor whose elements share memory.",
        "`expand` and broadcasting repeat an element without copying it, so several results "
        "would land in one place.",
        "Give each element its own memory: `.clone()` after `expand`, or use `repeat`.",
    ),
    _Rule(
        r"input tensor and the written-to tensor refer to a single memory",
        "PyTorch refused a write whose source overlaps its target.",
        "The operation would read elements that it has already overwritten.",
        "Clone the source (`x[1:] = x[:-1].clone()`), or compute a new tensor.",
    ),
    _Rule(
        r"out=\.\.\. arguments don't support automatic differentiation",
        "PyTorch refused `out=` on an operation that needs a gradient.",
        "Autograd does not record `out=` calls.",
        "Drop `out=` and keep the tensor that the call returns.",
        "`no_grad` and `.detach()` let it run, with no gradient.",
    ),
    _Rule(
        r"cannot resize variables that require grad|can't detach views in-place",
        "PyTorch refused to change in place a tensor that the graph refers to.",
        "The graph has recorded this tensor's shape and history.",
        "Use the form that returns a new tensor: `reshape` or `detach`.",
    ),
)


def report(error: RuntimeError, call: Call, logs: list[Log]) -> None:
    text = str(error)
    rule = next((rule for rule in _RULES if re.search(rule.pattern, text, re.IGNORECASE)), None)
    place = places.locate(call.name)[0] if rule else None
    if rule is None or place is None:
        return
    saved, writes, lines = None, [place], [("refused", place)]
    if "cannot be saved" in text:
        saved, writes = place, []
    elif "has been modified inplace" in text:
        # The write was allowed; it is this later use of a sibling view that is refused.
        memories = [records.known_memory(tensor) for tensor in call.inputs]
        latest = [memory.recent[-1].place for memory in memories if memory and memory.recent]
        if earlier := next(filter(None, latest), None):
            writes, lines = [earlier], [("written", earlier), ("refused", place)]
    elif call.written and (view := _where_made(call.written[0])):
        lines.insert(0, ("view", view))
    notes = (("Why", rule.why), ("Fix", rule.fix), ("Not a fix", rule.no_fix))
    shown = tuple(note for note in notes if note[1])
    finding = Finding("refused", saved, tuple(writes), rule.title, tuple(lines), shown, text)
    for log in logs:
        if log.wants(finding.key):
            backward.name_memories()
            roots = (log.last_op,) if log.last_op else ()
            log.findings[finding.key] = (finding, snapshot.take(roots, log.passes, refused=place))


def _where_made(tensor: Tensor) -> Place | None:
    try:
        node = None if internals.base(tensor) is tensor else tensor.grad_fn
    except RuntimeError:  # The view's base has been written to.
        return None
    op = node and nodes.op_of(node)
    return op.place if op else None
