"""Put a fault into words: why the op needs the tensor, how the write got there, and the fix."""

import re

import torch

from grader.tracing import snapshot
from grader.tracing.findings import Finding, Kind
from grader.tracing.places import one_a_line
from grader.tracing.records import Op, Pass, Saved, Write

_MAX_LINES = 4

# By the node's name, up to "Backward".
_RESULT_NEEDED = {
    "Relu": (
        "ReLU's slope is 1 where its result is positive and 0 elsewhere, so it keeps its result."
    ),
    "Tanh": "The slope of y = tanh(x) is 1 - y², so tanh keeps its result, y.",
    "Sigmoid": "The slope of y = sigmoid(x) is y(1 - y), so sigmoid keeps its result, y.",
    "Exp": "The slope of y = exp(x) is y itself, so exp keeps its result.",
    "Sqrt": "The slope of y = sqrt(x) is 1 / (2y), so sqrt keeps its result, y.",
    "Softmax": "Softmax's derivative is made of the probabilities, so it keeps its result.",
    "LogSoftmax": "The derivative of log_softmax is made of exp(result), so it keeps its result.",
    "LinalgVectorNorm": "The slope of a norm is x / norm, so it keeps both x and its result.",
}
_PRODUCT = "In a product, each factor's gradient is made from the other factor, so it is kept."
_MATRIX = (
    "In a matrix product such as a Linear layer, the input's gradient is made from the weight, "
    "and the weight's from the input."
)
_INPUT_NEEDED = {
    **dict.fromkeys(("Addmm", "Mm", "Bmm", "Mv", "Addmv", "Baddbmm"), _MATRIX),
    **dict.fromkeys(("Mul", "Dot"), _PRODUCT),
    **dict.fromkeys(
        ("Threshold", "LeakyRelu", "Hardtanh", "Clamp", "ClampMin", "ClampMax", "Abs"),
        "Its slope depends on which side of the bend each input lay, so it keeps its input.",
    ),
    "Convolution": "A convolution's input gradient is made from its weight, and its weight "
    "gradient from its input.",
    "Div": "The slopes of a / b are 1 / b and -a / b², so division keeps its inputs.",
    "Pow": "The slope of x ** n is n * x ** (n - 1), so it keeps x.",
    "Log": "The slope of log(x) is 1 / x, so log keeps x.",
    "Gelu": "GELU's slope is a function of its input, so it keeps its input.",
    "MseLoss": "The slope of a squared error is 2 * (prediction - target), so it keeps both.",
    "LinalgVectorNorm": _RESULT_NEEDED["LinalgVectorNorm"],
    "NativeBatchNorm": "Batch norm's derivative is made from its input, weight and statistics.",
    "NativeLayerNorm": "Layer norm's derivative is made from its input and its weight.",
}
_POSITIONS = "It keeps the positions that it picked, to send each gradient back to its source."
_OPERATORS = {"add_": "+", "sub_": "-", "mul_": "*", "div_": "/", "pow_": "**"}

_AFTER_BACKWARD = "Move it after backward, or before the forward pass."
_STEP = (
    "Finish every backward pass that uses these weights before the step, or run the forward pass "
    "again after it. If this is state carried over from the last batch and you mean to stop the "
    "gradient there, detach it."
)
# By manner of write: (how it happened, the fix).
_MANNERS = {
    "optimizer": (
        "`optimizer.step()` updates the weights in place, and this graph was built on the "
        "old ones.",
        _STEP,
    ),
    "fused": (
        "A fused optimizer updates the weights in place without counting the write.",
        _STEP,
    ),
    "zero_grad": (
        "`zero_grad(set_to_none=False)` fills each `.grad` with zeros in place.",
        "Keep `p.grad.clone()` instead of `p.grad`, or let `zero_grad()` set gradients to None.",
    ),
    "accumulate": (
        "Backward adds to each existing `.grad` in place.",
        "Keep `p.grad.clone()` instead of `p.grad`, or call `zero_grad()` first.",
    ),
    "load_state_dict": (
        "`load_state_dict` copies into the existing weights.",
        _AFTER_BACKWARD + " A loss computed before loading belongs to the old weights.",
    ),
    "ddp": (
        "DistributedDataParallel copies rank 0's buffers over the others at each forward pass.",
        "Make one forward pass for each backward (concatenate the batches), or pass "
        "`broadcast_buffers=False`.",
    ),
    "collective": (
        "A collective writes its result into its argument without counting the write.",
        "Hand it `x.detach().clone()`.",
    ),
    "statistics": (
        "In training mode, batch norm updates its running statistics in place, uncounted.",
        "Call backward on the eval-mode loss before any pass in training mode.",
    ),
    "max_norm": (
        "An Embedding with `max_norm` rescales its weight in place at each lookup.",
        "Do the lookup first, or use `weight.clone()` in the earlier line.",
    ),
    "rebind": (
        "`p.data = ...` and `set_` put other values in the place of those that were saved.",
        "Swap after backward, or restore the old values before it.",
    ),
    "numpy": (
        "A NumPy array shares this memory, and NumPy counts no writes.",
        "Work on a copy: `.numpy().copy()` going out, `torch.tensor(array)` coming in.",
    ),
    "shared": (
        "This line shares the memory with NumPy, and a later write to the array changed it.",
        "Work on a copy: `.numpy().copy()`.",
    ),
    "flag": (
        "`inplace=True` makes this layer write over its input.",
        "Set `inplace=False` on this one layer.",
    ),
    "out": (
        "`out=` writes into an existing tensor.",
        "Drop `out=` and keep the new tensor, or call backward before the buffer is reused.",
    ),
    "reshape": (
        "It moves no values, but changing a shape in place counts as a write.",
        "Drop the trailing underscore and keep the result, as in `x = x.squeeze(1)`.",
    ),
    "index": (
        "Assigning to an index is a write, and it counts against the whole tensor.",
        "Build a new tensor (`torch.where`, `torch.cat`, or a list and `torch.stack`), or assign "
        "into a `.clone()`.",
    ),
}
_ROUTES = {
    "data": "It went through `.data`, which shares the memory but not the version counter.",
    "detach": "It went through `.detach()`, which shares both the memory and the version counter.",
    "no_grad": "`no_grad` keeps a write out of the graph, but the values change all the same.",
    "thread": "It came from another thread.",
}
_ROUTE_FIXES = {
    "data": "Write to a copy (`x.detach().clone()`), or compute a new tensor. If the tensor "
    "itself must change, change it after backward.",
    "detach": "Copy as well as detach, `x.detach().clone()`, or compute a new tensor.",
    "no_grad": _AFTER_BACKWARD,
    "thread": "Give that thread a tensor of its own, or let it write only after backward.",
}
_UNCHECKED = {
    "hooks": (
        "Saved-tensor hooks, which checkpointing and offloading use, turn the version check off."
    ),
    "ctx": "A tensor stored on `ctx` is never checked; one given to `ctx.save_for_backward` is.",
    "replay": (
        "A checkpoint runs its forward pass again in backward, with the weights as they are then."
    ),
}
_UNSEEN_WRITE = (
    "The write happened out of sight: before tracing began, in compiled or C++ code, or on a "
    "thread that was already running."
)


def overwritten(op: Op, saved: Saved, error: str) -> Finding:
    writes = snapshot.culprits(saved)
    silent = saved.state == "silent"
    name = saved.memory.label if saved.memory else ""
    shape = "" if saved.shape is None else f" {list(saved.shape)}"
    subject = f"`{name}`" if name else f"the tensor{shape}"
    role = snapshot.role_of(saved)
    held = subject + {"input": " as an input", "result": " as its result"}.get(role, "")
    needs = f"{saver_name(op)} saved {held}"
    if silent:
        title = f"{needs}, and it changed unnoticed. Backward used the overwritten values."
    else:
        now = snapshot.version_now(saved)
        title = f"{needs}, at version {_known(saved.version)}. It is now at version {_known(now)}."
    notes = [("Why it is needed", _why(op, saved))]
    if writes:
        notes += [("How it changed", _how(writes[0], saved)), ("Fix", _fix(writes[0]))]
    else:
        shared = "Something outside PyTorch shares this memory, such as a NumPy array."
        notes.append(("How it changed", shared if silent else _UNSEEN_WRITE))
        fix = (
            "Give PyTorch a copy: `torch.tensor(array)`."
            if silent
            else "Trace the whole step, from the forward pass to backward."
        )
        notes.append(("Fix", fix))
    if silent and saved.keeper in _UNCHECKED:
        notes.insert(2, ("Why no error", _UNCHECKED[saved.keeper]))
    if writes:
        notes.append(("Not a fix", _no_fix(writes[0], silent)))
    written = one_a_line(write.place for write in writes if write.place)
    lines = [("saved", op.place)] if op.place else []
    lines += [("written", place) for place in written[:_MAX_LINES]]
    kind: Kind = "silent" if silent else "stale"
    return Finding(kind, op.place, written, title, tuple(lines), tuple(notes), error)


def stale_unseen(error: str) -> Finding:
    title = "A saved tensor was overwritten, and tracing could not see which."
    return Finding("stale", None, (), title, (), (("How it changed", _UNSEEN_WRITE),), error)


def freed(op: Op | None, again: Pass, error: str) -> Finding:
    place = op.place if op else None
    first = op.freed_by.place if op and op.freed_by else None
    who = f"{saver_name(op)}'s saved tensors" if op else "this graph's saved tensors"
    lines = [("saved", place), ("freed", first), ("needed again", again.place)]
    if first and again.place and (first.file, first.line) == (again.place.file, again.place.line):
        fix = (
            "Something computed in an earlier pass of the loop is still attached to its old graph. "
            "If it is state, detach it between passes; if it should train, compute it afresh in "
            "each pass."
        )
    else:
        fix = "Add the losses and call backward once, or run the forward pass again."
    notes = (
        ("Why", "Backward frees each saved tensor as soon as it has used it."),
        ("Fix", fix),
        (
            "Not a fix",
            "`retain_graph=True` is right only when the weights do not change between the two "
            "calls. In a training loop it grows the graph, and leads to the in-place error.",
        ),
    )
    title = f"An earlier backward pass has already freed {who}."
    shown = tuple((caption, each) for caption, each in lines if each)
    return Finding("freed", place, (first,) if first else (), title, shown, notes, error)


def saver_name(op: Op) -> str:
    sealed = op.name == "CopySlices" and op.place
    return f"`{op.place.op}`" if sealed and op.place else op.name


def _known(version: int | None) -> str:
    return "?" if version is None else str(version)


def _why(op: Op, saved: Saved) -> str:
    stem = op.name.partition("Backward")[0]
    if stem == "CopySlices" and op.place:
        stem = op.place.op.strip("_").title().replace("_", "")
    role = snapshot.role_of(saved)
    if role in ("mask", "index", "indices", "target") and stem != "MseLoss":
        values = saved.layout and getattr(torch, saved.layout[3]).is_floating_point
        return f"Its derivative is computed from its {role}." if values else _POSITIONS
    table = _RESULT_NEEDED if saved.is_result else _INPUT_NEEDED
    what = "result" if saved.is_result else "input"
    return table.get(
        stem, f"Its derivative is computed from its {what}, as the forward pass saw it."
    )


def _how(write: Write, saved: Saved) -> str:
    op = write.place.op if write.place else "It"
    parts = [_MANNERS[write.manner][0] if write.manner in _MANNERS else _plain_write(write, op)]
    if write.manner not in ("op", "index", "flag", "out", "reshape"):
        return parts[0]
    if write.route in _ROUTES:
        parts.append(_ROUTES[write.route])
    # That Linear saves its weight transposed is of no help to anyone.
    if (
        write.layout
        and saved.layout
        and write.layout[:3] != saved.layout[:3]
        and write.route not in ("no_grad", "data")
    ):
        parts.append(
            "The saved tensor and the written one are views of the same memory"
            + ("." if write.version is None else ", and views share one version counter.")
        )
    elif len(write.names) > 1 and not write.route:
        first, second = write.names[:2]
        parts.append(f"`{first}` and `{second}` are two names for the same memory.")
    return " ".join(parts)


def _symbol(write: Write) -> str:
    """The `+` of `x += y`, if that is how the line spells the write."""
    place = write.place and (write.place.inside or write.place)
    symbol = _OPERATORS.get(place.op, "") if place else ""
    return symbol if place and symbol and re.search(re.escape(symbol) + "=", place.source) else ""


def _plain_write(write: Write, op: str) -> str:
    spelling = f"{symbol}=" if (symbol := _symbol(write)) else op
    return f"`{spelling}` writes into the existing tensor instead of making a new one."


def _fix(write: Write) -> str:
    if write.manner in ("op", "index") and write.route in _ROUTE_FIXES:
        return _ROUTE_FIXES[write.route]
    if write.manner in _MANNERS:
        return _MANNERS[write.manner][1]
    if symbol := _symbol(write):
        return f"Make a new tensor: `a = a {symbol} b` instead of `a {symbol}= b`."
    return (
        "Use the form without the trailing underscore and keep its result, or write to a "
        "`.clone()`. If the tensor itself must change, change it after backward."
    )


def _no_fix(write: Write, silent: bool) -> str:
    if write.manner in ("optimizer", "fused", "load_state_dict"):
        return (
            "`retain_graph=True` and `.clone()` keep the old graph, which still needs the old "
            "weights. `.detach()` on something that should train drops its gradient. `.data` "
            "and `fused=True` only hide the write."
        )
    if silent:
        return "Leaving it because it runs: nothing checks the gradient that comes out."
    return (
        "`.data` hides the write, and backward uses the wrong values. `.detach()` and `no_grad` "
        "share the memory, so they still raise, or else cut the gradient."
    )
