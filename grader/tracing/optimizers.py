"""Record a step of one of PyTorch's own optimizers as one write to the weights, not op by op."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook as on_step_end
from torch.optim.optimizer import register_optimizer_step_pre_hook as on_step

from grader.tracing import internals
from grader.tracing.facts import WriteKind
from grader.tracing.nodes import Call
from grader.tracing.recorder import Recorder
from grader.tracing.trace_record import BlindSpot


def install(recorder: Recorder, undo: ExitStack) -> None:
    undo.callback(on_step(partial(_before, recorder)).remove)
    undo.callback(on_step_end(partial(_after, recorder)).remove)


def _before(recorder: Recorder, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling() or not recorder.traces:
        return
    with recorder.own_work():
        recover(recorder)
        has_closure = any(each is not None for each in (*args[1:], *kwargs.values()))
        is_own = type(optimizer).step.__module__.startswith("torch.optim.")
        if has_closure or not is_own or optimizer.defaults.get("differentiable"):
            return
        if internals.has_other_step_hooks(optimizer) or not internals.has_mode(recorder):
            return
        groups = optimizer.param_groups
        weights = [p for group in groups for p in group["params"] if p.grad is not None]
        call = Call("step_", None, 0)
        if not recorder.is_unneeded(weights):
            call.name = "_fused_step_" if any(group.get("fused") for group in groups) else "step_"
            call.written = weights
        with torch.no_grad():
            recorder.thread.step = call, recorder.targets(call, call.written)
        internals.remove_mode(recorder)


def _after(recorder: Recorder, *_: object) -> None:
    if torch.compiler.is_compiling() or (step := recorder.thread.step) is None:
        return
    recorder.thread.step = None
    internals.push_mode(recorder)
    call, targets = step
    if not call.written:
        return
    with recorder.own_work(), torch.no_grad():
        kind = WriteKind.FUSED_OPTIMIZER if call.name == "_fused_step_" else WriteKind.OPTIMIZER
        recorder.wrote(call, kind, targets)


def recover(recorder: Recorder) -> None:
    """A step that raised never came to its last hook."""
    if recorder.thread.step:
        recorder.thread.step = None
        internals.push_mode(recorder)
        recorder.missed(BlindSpot.FAILED, "an optimizer's step raised an error")
