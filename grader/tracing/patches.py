"""Reach what a TorchFunctionMode cannot see, for as long as a trace is open."""

import functools
import multiprocessing.process
import subprocess
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from grader.tracing import (
    calls,
    eager,
    engine,
    internals,
    optimizers,
    places,
    records,
    saved_hooks,
    tracebacks,
)
from grader.tracing.checkpoints import CheckpointRegion
from grader.tracing.facts import HeldBy
from grader.tracing.modes import recording
from grader.tracing.nodes import Call
from grader.tracing.recorder import Recorder
from grader.tracing.replacing import replace
from grader.tracing.trace_record import BlindSpot

Wrapper = Callable[..., Any]
_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def wrappers() -> list[tuple[Any, str, Wrapper]]:
    """Each wrapper takes (recorder, original, *arguments)."""
    found: list[tuple[Any, str, Wrapper]] = [
        (*internals.ENGINE, engine.run_backward),
        (*internals.PUSH_HOOKS, saved_hooks.push),
        (*internals.POP_HOOKS, saved_hooks.pop),
        (torch.optim.Optimizer, "zero_grad", _zero_grad),
        (Tensor, "set_", _as_torch_call),
        (torch.UntypedStorage, "resize_", _resize_storage),
        *((layer, "__call__", _keep_fast_path) for layer in _FAST_PATHS),
        (threading.Thread, "_bootstrap_inner", _run_thread),
        (threading, "excepthook", _thread_failed),
        (multiprocessing.process.BaseProcess, "start", _start_process),
        (subprocess.Popen, "__init__", _start_program),
        (warnings, "_showwarnmsg", _show_warning),
    ]
    if torch.distributed.is_available():
        found.append((*internals.BUFFER_SYNC, _as_torch_call))
    if internals.APPLY_IS_NATIVE:
        found.append((internals.CUSTOM_NODE, "__init__", _start_function))
    return found


def install(recorder: Recorder, undo: ExitStack) -> list[str]:
    """Patch, until `undo` is closed. Return the names that could not be patched."""
    failed = []
    for owner, name, wrapper in wrappers():
        try:
            replace(undo, owner, name, _bind(recorder, getattr(owner, name), wrapper))
        except (AttributeError, TypeError):
            failed.append(f"{owner.__name__}.{name}")

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        original = internals.NATIVE_APPLY.__get__(None, cls)
        if torch.compiler.is_compiling() or not recorder.traces:
            return original(*args, **kwargs)
        return _apply_function(recorder, cls, original, args, kwargs)

    replace(undo, internals.APPLY_OWNER, "apply", classmethod(apply))
    optimizers.install(recorder, undo)
    eager.compile_nothing(undo)
    return failed


def cover_open_hooks(undo: ExitStack) -> None:
    """Hooks that were in force before the trace began are pushed again, this time wrapped."""
    if hooks := internals.open_hooks():
        undo.enter_context(torch.autograd.graph.saved_tensors_hooks(*hooks))


def _bind(recorder: Recorder, original: Wrapper, wrapper: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not recorder.traces:
            return original(*args, **kwargs)
        return wrapper(recorder, original, *args, **kwargs)

    return patched


def _apply_function(
    recorder: Recorder, cls: Any, apply: Wrapper, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    thread, region = recorder.thread, None
    call = Call(f"{cls.__name__}.apply", None, internals.next_node_number(), calls.tensors(args))
    with recorder.own_work():
        recorder.catch_up()
        # A reentrant checkpoint's node saves its arguments, and reads all else again in backward.
        region = CheckpointRegion(call.inputs) if internals.is_checkpoint(cls) else None
    outer, thread.call = thread.call, call
    thread.regions += [region] if region else []
    try:
        result = apply(*args, **kwargs)
    finally:
        thread.call = outer
        if region:
            thread.regions.remove(region)
    with recorder.own_work():
        outputs = [tensor for tensor in calls.tensors((result,)) if tensor.requires_grad]
        made = recorder.new_nodes(call, outputs) if outputs else []
        if region and made:
            op = max(made, key=lambda op: op.number)
            region.attach(region.flows.of(outputs), op)
            results = [records.describe("result", t, True, HeldBy.RECOMPUTED)[0] for t in outputs]
            for saved in results:
                saved.is_minor = True
            op.saved = [*op.saved, *results]
            if recorder.watch.schedule.watches(call.place):
                recorder.watch.keep(results, call.place)
    return result


def _start_function(recorder: Recorder, init: Wrapper, node: internals.Node) -> None:
    init(node)
    with recorder.own_work():
        call = Call(f"{internals.function_name(node)}.apply", None, 0)
        recorder.thread.started.append((weakref.ref(node), call.name, recorder.locate(call)))


def _as_torch_call(recorder: Recorder, func: Wrapper, *args: Any, **kwargs: Any) -> Any:
    # The tracer's own calls of set_ come here too, and are made unobserved.
    if internals.is_observed() and internals.has_mode(recorder):
        return recorder.record(calls.know(func), func, args, kwargs)
    return func(*args, **kwargs)


def _resize_storage(recorder: Recorder, resize: Wrapper, storage: Any, *args: Any) -> Any:
    """FSDP frees a weight and fills it again. A snapshot taken in between would be of nothing."""
    if memory := records.memory_on(storage):
        memory.fresh = ()
    return resize(storage, *args)


def _unwatched(recorder: Recorder, func: Wrapper, *args: Any, **kwargs: Any) -> Any:
    with recording(recorder, on=False):
        return func(*args, **kwargs)


def _zero_grad(
    recorder: Recorder, clear: Wrapper, optimizer: Any, set_to_none: bool = True
) -> None:
    optimizers.recover(recorder)
    with recording(recorder, on=not set_to_none and internals.has_mode(recorder)):
        clear(optimizer, set_to_none)


def _keep_fast_path(
    recorder: Recorder, call: Wrapper, layer: nn.Module, *args: Any, **kw: Any
) -> Any:
    """These layers leave their inference kernels, and so round differently, under any mode."""
    fast = not layer.training and not (
        torch.is_grad_enabled()
        and any(
            t.requires_grad for t in (*calls.tensors((*args, *kw.values())), *layer.parameters())
        )
    )
    return _unwatched(recorder, call, layer, *args, **kw) if fast else call(layer, *args, **kw)


def _run_thread(recorder: Recorder, run: Wrapper, thread: threading.Thread) -> None:
    with recording(recorder), recorder.watch.lines.in_new_thread():
        run(thread)


def _thread_failed(recorder: Recorder, show: Wrapper, failure: threading.ExceptHookArgs) -> None:
    for trace in recorder.traces:
        trace.escaped(failure.exc_value)
    tracebacks.clean(failure.exc_value)
    show(failure)


def is_helper_process() -> bool:
    """A DataLoader's workers and the compiler's run no backward pass."""
    helpers = ("dataloader.py", "compile_worker", "_inductor")
    return any(name in frame.f_code.co_filename for frame in places.stack() for name in helpers)


def _start_process(recorder: Recorder, start: Wrapper, process: Any) -> None:
    with ExitStack() as following:
        for trace in () if is_helper_process() else recorder.traces:
            if trace.follow:
                following.enter_context(trace.follow(process))
            else:
                trace.blind_spots[BlindSpot.PROCESS] = ""
        start(process)


def _start_program(
    recorder: Recorder, init: Wrapper, popen: Any, *args: Any, **kwargs: Any
) -> None:
    command = str(args[0] if args else kwargs.get("args")).lower()
    if ("python" in command or "torchrun" in command) and not is_helper_process():
        recorder.missed(BlindSpot.PROCESS)
    init(popen, *args, **kwargs)


def _show_warning(recorder: Recorder, show: Wrapper, warning: warnings.WarningMessage) -> None:
    """A warning that blames its caller would otherwise name the recorder."""
    is_misplaced = tracebacks.is_ours(warning.filename)
    if not is_misplaced or not (internals.is_own_work() or tracebacks.reissue(warning)):
        show(warning)
