"""The forward half of the tracer: see each torch call, and note what it saved and wrote.

This is a TorchFunctionMode, which sits above autograd and leaves it as it is. A dispatch mode
would stop foreach ops from counting their writes, and saved-tensor hooks would turn the version
check off: either would change the very error that we are here to explain.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from grader.tracing import calls, internals, nodes, places, records, refusals, writes
from grader.tracing.cuts import Cuts
from grader.tracing.log import Log
from grader.tracing.nodes import Call
from grader.tracing.numpy_watch import NumpyWatch, is_borrowed
from grader.tracing.places import Place
from grader.tracing.records import Cut, Memory, Op, Saved
from grader.tracing.replay import Replay
from grader.tracing.writes import Target

if TYPE_CHECKING:
    from grader.tracing.backward import Audit


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.call: Call | None = None
        self.regions: list[Replay | None] = []
        """One for each open checkpoint; None for other saved-tensor hooks."""
        self.started: list[tuple[weakref.ref[internals.Node], str, Place | None]] = []
        """Nodes of custom Functions whose return may go unseen."""


class Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.logs: list[Log] = []
        """One for each open trace. With none, the recorder only passes calls on."""
        self.audits: list[Audit] = []
        self.cuts = Cuts()
        self.numpy = NumpyWatch()
        self.thread = _PerThread()
        self.home_thread = 0

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        name = calls.name_of(func)
        if name in calls.IDLE or not self.logs or is_compiling() or internals.is_jit_tracing():
            return func(*args, **kwargs)
        return self.record(name, func, args, kwargs)

    def record(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Make the call, between a look at its arguments and a look at what it did."""
        try:
            with internals.unobserved():
                if self.thread.started:
                    self.catch_up()
                inputs = calls.tensors((*args, *kwargs.values()) if kwargs else args)
                manner, written = calls.targets(name, args, kwargs)
                versions = [internals.version(tensor) for tensor in inputs]
                call = Call(name, None, internals.next_node_number(), inputs, written, versions)
                targets = self.prepare(written, manner) if written else []
                time = records.tick()
        except Exception:
            call = None
        if call is None:
            self.lose_track()
            return func(*args, **kwargs)
        outer, self.thread.call = self.thread.call, call
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            with internals.unobserved():
                refusals.report(error, call, self.logs)
            raise
        finally:
            self.thread.call = outer
        try:
            with internals.unobserved():
                self._after(call, manner, targets, time, calls.tensors((result,)))
        except Exception:
            self.lose_track()
        return result

    def catch_up(self) -> None:
        """Record the custom Functions that have returned, before anything can write."""
        started, self.thread.started = self.thread.started, []
        for ref, name, place in started:
            if (node := ref()) is None:
                continue
            if internals.has_returned(node):
                self._adopt([node], Call(name, place, internals.node_number(node)))
            else:
                self.thread.started.append((ref, name, place))

    def lose_track(self) -> None:
        """A kind of tensor that the tracer cannot read must not stop the user's program."""
        for log in self.logs:
            log.unseen("tensor")

    def _after(
        self, call: Call, manner: str, targets: list[Target], time: int, outputs: list[Tensor]
    ) -> None:
        if not call.written:  # A call can write without its name saying so; the counter tells.
            targets = [
                Target(tensor, was, records.known_memory(tensor))
                for tensor, was in zip(call.inputs, call.versions, strict=True)
                if internals.version(tensor) != was
            ]
        if targets:
            self._wrote(call, manner or "op", targets, time)
        op = None
        if internals.next_node_number() != call.first_node:
            op = self.new_nodes(call, outputs, call.written if manner == "statistics" else ())
        elif call.inputs and not call.written:
            self._no_node(call, outputs)
        if self.thread.regions and (region := self.thread.regions[-1]):
            # Recomputation stops at the last save, so only reads before one can matter.
            for saved in region.needed(op) if op and call.packed else ():
                self.keep(saved)
            region.note(call, outputs, op)
        self.numpy.saw(call.name)

    def reset(self) -> None:
        """When the last trace closes, even if an interrupt left a call half recorded."""
        self.audits, self.thread = [], _PerThread()
        self.numpy.stop()
        self.cuts.clear()

    def locate(self, op: str) -> tuple[Place | None, str]:
        place, agent = places.locate(op)
        if place is None and self.audits:
            # On a GPU, backward runs on a thread that has none of the user's frames.
            place = self.audits[-1].event.place
        return place, agent

    def prepare(self, tensors: Sequence[Tensor], manner: str) -> list[Target]:
        found = (writes.prepare(each, manner, self.cuts.alias_of(each)) for each in tensors)
        return [target for target in found if target]

    def _wrote(self, call: Call, manner: str, targets: list[Target], time: int) -> None:
        call.place, agent = self.locate(call.name)
        if agent and manner != "fused":
            manner = agent
        if call.place and manner in calls.BY_HAND and not self.audits:
            for log in self.logs:
                log.writes[call.place] = None
        elsewhere = threading.get_ident() != self.home_thread and not self.audits
        for target in targets:
            route = writes.route_of(target)
            if (
                not internals.is_leaf(target.tensor)
                if route == "no_grad"
                else self._left_graph(target)
            ):
                self._cut(Cut(call.place, "write"))
            writes.log(target, time, call.place, manner, route or "thread" * elsewhere)
            if target.memory and target.memory.guarded:
                self.numpy.resample(target.memory)
                for audit in self.audits:
                    audit.written(target.memory)

    def _left_graph(self, target: Target) -> bool:
        return bool(target.alias and self.cuts.cut_of(target.tensor))

    def new_nodes(
        self, call: Call, outputs: list[Tensor], unread: Sequence[Tensor] = ()
    ) -> Op | None:
        """Record the nodes that a call made, and return the last.

        `unread` is for batch norm in training, which saves its running statistics to no purpose.
        """
        # Asking a written view for its grad_fn would make autograd build one early.
        written = list(map(id, call.written))
        roots = [internals.base(tensor).grad_fn for tensor in call.written]
        roots += [tensor.grad_fn for tensor in outputs if id(tensor) not in written]
        call.place = call.place or self.locate(call.name)[0]
        return self._adopt(roots, call, [records.memory_of(tensor) for tensor in unread])

    def _adopt(
        self, roots: list[internals.Node], call: Call, ignored: Sequence[Memory] = ()
    ) -> Op | None:
        last = None
        for op in nodes.adopt(roots, call):
            for saved in op.saved:
                if saved.memory not in ignored:
                    self.keep(saved, call.inputs)
            if op.place and (last is None or op.number > last.number):
                last = op
        if last:
            last.cuts = self.cuts.entering(call.inputs)
            for log in self.logs:
                log.last_op = last
        return last

    def keep(self, saved: Saved, inputs: Sequence[Tensor] = ()) -> None:
        """Start to look after a saved tensor."""
        memory, storage = saved.memory, saved.storage() if saved.storage else None
        if memory is None:
            return
        memory.add(saved)
        if memory.shared_at or (inputs and storage is not None and is_borrowed(storage, inputs)):
            self._watch(memory)

    def _watch(self, memory: Memory) -> None:
        for saved in memory.guard():
            self.numpy.add(saved)

    def _no_node(self, call: Call, outputs: list[Tensor]) -> None:
        if call.name in calls.SHARES_WITH_NUMPY and (memory := records.memory_of(call.inputs[0])):
            memory.shared_at = self.locate("numpy")[0]
            self._watch(memory)
        cut = self.cuts.follow(call.name, call.inputs, outputs)
        if cut:
            self._cut(cut)

    def _cut(self, cut: Cut) -> None:
        # Inside a custom Function, or in backward itself, nothing is meant to be recorded.
        if self.thread.call is None and not self.audits:
            for log in self.logs:
                log.cuts[cut] = None
