"""The forward half of the tracer: see each torch call, and note what it saved and wrote.

This is a TorchFunctionMode, which sits above autograd and leaves it as it is. A dispatch mode
would stop foreach ops from counting their writes, and saved-tensor hooks would turn the version
check off: either would change the very error that we are here to explain.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from grader.tracing import calls, internals, names, nodes, places, records, refusals
from grader.tracing.cuts import Cuts
from grader.tracing.log import Log
from grader.tracing.nodes import Call
from grader.tracing.numpy_watch import NumpyWatch
from grader.tracing.places import Place
from grader.tracing.records import Cut, Layout, Memory, Op, Saved, Write

if TYPE_CHECKING:
    from grader.tracing.backward import Audit

Target = tuple[Tensor, Layout | None, int | None]
"""A tensor about to be written, with its layout and (if the counter will not tell) fingerprint."""


class _PerThread(threading.local):
    call: Call | None = None
    replayed: list[Tensor] | None = None
    """Parameters read inside a reentrant checkpoint, whose backward will read them again."""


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
        if torch.compiler.is_compiling() or not self.logs:
            return func(*args, **kwargs)
        name = calls.name_of(func)
        if name in calls.IDLE:
            return func(*args, **kwargs)
        return self.record(name, func, args, kwargs)

    def record(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with internals.unobserved():
            inputs = calls.tensors((*args, *kwargs.values()) if kwargs else args)
            manner, written = calls.targets(name, args, kwargs)
            versions = [internals.version(tensor) for tensor in inputs]
            call = Call(name, None, internals.next_node_number(), inputs, written, versions)
            targets = self._before_write(manner, written, args) if written else []
            time = records.tick()
        outer, self.thread.call = self.thread.call, call
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            with internals.unobserved():
                refusals.report(error, call, self.logs)
            raise
        finally:
            self.thread.call = outer
        with internals.unobserved():
            if not written:  # A call can write without its name saying so; the counter tells.
                moved = zip(inputs, versions, strict=True)
                targets = [(t, None, None) for t, was in moved if internals.version(t) != was]
            if targets:
                self._after_write(call, manner or "op", targets, time)
            outputs = calls.tensors((result,))
            if internals.next_node_number() != call.first_node:
                self.new_nodes(call, outputs, ignore=written if manner == "statistics" else ())
            elif inputs:
                self._no_node(call, outputs)
        return result

    def locate(self, op: str) -> tuple[Place | None, str]:
        place, agent = places.locate(op)
        if place is None and self.audits:
            # On a GPU, backward runs on a thread that has none of the user's frames.
            place = self.audits[-1].event.place
        return place, agent

    def _before_write(
        self, manner: str, written: Sequence[Tensor], args: tuple[Any, ...]
    ) -> list[Target]:
        targets = []
        for tensor in written:
            # Writes inside the graph are all kept: a later refusal of a view may be about them.
            in_graph = tensor.requires_grad and torch.is_grad_enabled()
            memory = records.memory_of(tensor) if in_graph else records.known_memory(tensor)
            if memory is None and not self.cuts.alias_of(tensor) and tensor.is_leaf:
                continue
            before = None
            if memory:
                memory.guard()
                uncounted = manner in calls.UNCOUNTED or self.cuts.alias_of(tensor) == "data"
                before = records.fingerprint(tensor) if uncounted and memory.guarded else None
                if manner == "rebind" and isinstance(args[1], Tensor):
                    records.memory_of(args[1], default=memory)
            targets.append((tensor, records.layout_of(tensor), before))
        if manner == "rebind":
            # Afterwards the tensor points at other memory, so keep a handle on the old.
            return [(tensor.detach(), layout, None) for tensor, layout, _ in targets]
        return targets

    def _after_write(self, call: Call, manner: str, targets: list[Target], time: int) -> None:
        call.place, agent = self.locate(call.name)
        if agent and manner != "fused":
            manner = agent
        if call.place and not agent and manner != "statistics" and not self.audits:
            for log in self.logs:
                log.writes[call.place] = None
        was = dict(zip(map(id, call.inputs), call.versions, strict=True))
        for tensor, layout, before in targets:
            if before is not None and before == records.fingerprint(tensor):
                continue
            route = self._route(tensor)
            version = internals.version(tensor)
            counted = route != "data" and version != was.get(id(tensor), version)
            unrecorded = route == "no_grad" and not internals.base(tensor).is_leaf
            if unrecorded or (route in ("data", "detach") and self.cuts.cut_of(tensor)):
                self._cut(Cut(call.place, "write"))
            if memory := records.known_memory(tensor):
                held_as = _variables_on(memory) if memory.guarded and not agent else ()
                left = version if counted else None
                memory.log(Write(time, call.place, manner, route, left, layout, held_as))
        self.numpy.look(blame=False)

    def _route(self, tensor: Tensor) -> str:
        if alias := self.cuts.alias_of(tensor):
            return alias
        if tensor.requires_grad and not torch.is_grad_enabled():
            return "no_grad"
        return "" if threading.get_ident() == self.home_thread or self.audits else "thread"

    def new_nodes(self, call: Call, outputs: list[Tensor], ignore: Sequence[Tensor] = ()) -> None:
        # Asking a written view for its grad_fn would make autograd build one early.
        roots = [internals.base(tensor).grad_fn for tensor in call.written]
        roots += [t.grad_fn for t in outputs if all(t is not each for each in call.written)]
        call.place = call.place or self.locate(call.name)[0]
        new = nodes.adopt(roots, call)
        # In training, batch norm saves its running statistics and never reads them.
        unread = [records.known_memory(tensor) for tensor in ignore]
        for _, op in new:
            for saved in op.saved:
                if saved.memory and saved.memory not in unread:
                    self.keep(saved, call.inputs)
        made = [op for _, op in new if op.place]
        if made:
            self._finish(max(made, key=lambda op: op.number), call)

    def _finish(self, op: Op, call: Call) -> None:
        op.cuts = self.cuts.entering([tensor for tensor in call.inputs if tensor.is_leaf])
        for log in self.logs:
            log.last_op = op

    def keep(self, saved: Saved, inputs: Sequence[Tensor]) -> None:
        """Start to look after a saved tensor."""
        memory, storage = saved.memory, saved.storage and saved.storage()
        if memory is None or storage is None:
            return
        memory.add(saved)
        if memory.shared_at or (not storage.resizable() and _from_numpy(storage, inputs)):
            self._watch(memory)

    def _watch(self, memory: Memory) -> None:
        for saved in memory.guard():
            self.numpy.add(saved)

    def _no_node(self, call: Call, outputs: list[Tensor]) -> None:
        if call.name in calls.SHARES_WITH_NUMPY and (memory := records.memory_of(call.inputs[0])):
            memory.shared_at = self.locate("numpy")[0]
            self._watch(memory)
        if self.thread.replayed is not None:
            self.thread.replayed += [t for t in call.inputs if isinstance(t, torch.nn.Parameter)]
        cut = self.cuts.follow(call.name, call.inputs, outputs)
        if cut:
            self._cut(cut)

    def _cut(self, cut: Cut) -> None:
        # Inside a custom Function, or in backward itself, nothing is meant to be recorded.
        if self.thread.call is None and not self.audits:
            for log in self.logs:
                log.cuts[cut] = None


def _from_numpy(storage: torch.UntypedStorage, inputs: Sequence[Tensor]) -> bool:
    """Borrowed memory cannot be resized. Weights mapped from a file are borrowed too."""
    if storage.device.type != "cpu" or storage.is_shared():
        return False
    weights = (internals.base(tensor) for tensor in inputs)
    return not any(
        isinstance(each, torch.nn.Parameter) and internals.storage(each) is storage
        for each in weights
    )


def _variables_on(memory: Memory) -> tuple[str, ...]:
    scope = next((names.variables(frame) for frame in places.user_frames()), {})
    return tuple(name for name, t in names.tensors_in(scope) if records.known_memory(t) is memory)
