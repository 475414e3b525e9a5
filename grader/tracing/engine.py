"""Put a check round each run of autograd's engine, which backward() and grad() both call."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from grader.tracing import calls, internals, nodes, optimizers
from grader.tracing.backward import BackwardCheck
from grader.tracing.nodes import Call
from grader.tracing.recorder import Recorder, recording
from grader.tracing.records import Op

_ARGUMENTS = ("grads", "keep_graph", "create_graph", "inputs")


def run_backward(
    recorder: Recorder, run: Callable[..., Any], roots: Any, *args: Any, **kwargs: Any
) -> Any:
    if internals.inside_compiler() or internals.is_own_work():
        return run(roots, *args, **kwargs)
    given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
    call, check = Call("backward", None, internals.next_node_number()), None
    outer, op = _enclosing(recorder)
    with recorder.own_work():
        optimizers.recover(recorder)
        recorder.catch_up()
        recorder.end_tape()
        context = recorder.locate(call), recorder.traces, recorder.watch, recorder.own_work
        check = BackwardCheck(roots, given.get("inputs") or (), *context)
        if outer and op and internals.is_checkpoint_node(outer.graph[op]):
            outer.recomputed(op, roots)
            check.hooks.leaf_deltas, outer.hooks.nested = {}, check.hooks
            outer.nested.append(check)
            check.is_nested = True
    if check is None:
        return run(roots, *args, **kwargs)
    thread, checks, grads, failure = recorder.thread, recorder.checks, None, None
    calling, thread.call = thread.call, call
    checks.append(check)
    try:
        with ExitStack() as during:
            mirror = outer.hooks.mirrors.get(op) if outer and op and outer.has_hooks else None
            if mirror and internals.has_mode(mirror):
                during.callback(mirror.backward(run, roots, *args, **kwargs))
                during.enter_context(recording(mirror, on=False))
            # Hooks, custom backwards and recomputation are Python code that can write too.
            during.enter_context(recording(recorder))
            grads = run(roots, *args, **kwargs)
    except BaseException as error:
        failure = error
        raise
    finally:
        checks.remove(check)
        thread.call = calling
        with recorder.own_work():
            check.finish(failure, grads, bool(given.get("keep_graph")))
            if not outer:
                for trace in recorder.traces:
                    trace.checked.passes += 1
                recorder.watch.next_pass()
            if given.get("create_graph") and not failure:
                _record_gradients(recorder, check, call, grads)
        failure = None
    for trace in () if outer else recorder.traces:
        if trace.after_pass:
            with internals.unobserved():
                trace.after_pass()
    return grads


def _enclosing(recorder: Recorder) -> tuple[BackwardCheck | None, Op | None]:
    """The pass and the node from which this pass is called, if it is nested."""
    node = internals.current_node() if recorder.checks else None
    op = nodes.op_of(node) if node is not None else None
    return next((each for each in reversed(recorder.checks) if op in each.runs), None), op


def _record_gradients(recorder: Recorder, check: BackwardCheck, call: Call, grads: Any) -> None:
    leaves = [node.variable for node in check.graph.values() if hasattr(node, "variable")]
    call.first_node = 0  # A GPU's backward thread numbers its nodes from its own count.
    recorder.new_nodes(call, calls.tensors([grads, [leaf.grad for leaf in leaves]]))
