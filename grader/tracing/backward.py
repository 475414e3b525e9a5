"""The backward half of the tracer: check what a backward pass reads, and explain its failure."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from grader.tracing import advice, internals, names, nodes, places, records, snapshot
from grader.tracing.findings import Finding
from grader.tracing.internals import Node
from grader.tracing.log import Log
from grader.tracing.places import Place
from grader.tracing.records import Memory, Op, Pass, Saved, Write

# Nodes that save both of these slots even when the one gradient that needs a slot is not asked
# for: {slot: which input's gradient reads it}. No input, None, means that nothing reads it.
_READ_FOR: dict[str, dict[str, int | None]] = {
    "Convolution": {"weight": 0, "input": 1},
    "NativeLayerNorm": {"weight": 0, "bias": None},
    "NativeGroupNorm": {"weight": 0},
    "NativeBatchNorm": {"weight": 0},
    "CudnnBatchNorm": {"weight": 0},
    "Addmm": {"mat2": 1, "mat1": 2},
    "Mm": {"mat2": 0, "self": 1},
    "Bmm": {"mat2": 0, "self": 1},
    "Mul": {"other": 0, "self": 1},
    "NllLoss": {"self": None},
    "NllLoss2D": {"self": None},
    "Gather": {"self": None},
    "MaxPool2DWithIndices": {"self": None},
    "AvgPool2D": {"self": None},
}


class Audit:
    """One backward pass."""

    def __init__(
        self, roots: Sequence[Any], inputs: Sequence[Any], place: Place | None, logs: list[Log]
    ) -> None:
        self.logs = logs
        self.event = Pass(records.tick(), place)
        self._starts = [node for node in map(_node_of, roots) if node is not None]
        nodes.adopt(self._starts, None)
        self.roots = tuple(op for op in map(nodes.op_of, self._starts) if op)
        self.runs = self.wanted = ops = snapshot.behind(self.roots)
        if inputs:
            self.runs, self.wanted = _what_runs(self.graph, self.roots, inputs)
        self.silent: list[Saved] = []
        self._hooks: list[RemovableHandle] = []
        name_leaves(ops)
        for log in logs:
            log.passes.append(self.event)
            log.pass_count += 1
            log.last_roots = self.roots or log.last_roots
        for op in self.runs:
            compiled = op.name == "CompiledFunctionBackward"
            for log in logs if compiled or (op.saved and op.place is None) else ():
                log.unseen("compile" if compiled else "nodes")
            for saved in op.saved:
                if saved.fingerprint is not None and saved.keeper != "hooks" and not saved.freed:
                    self._compare(op, saved)

    @cached_property
    def graph(self) -> dict[Op, Node]:
        """The real nodes. A healthy pass gets by on our own records, which are quicker to walk."""
        return nodes.walk(self._starts)

    @cached_property
    def _owners(self) -> dict[Saved, Op]:
        return {saved: op for op in self.runs for saved in op.saved if saved.keeper != "hooks"}

    def written(self, memory: Memory) -> None:
        """A hook or a custom backward wrote in mid-pass. Look again as each node is reached."""
        for saved in filter(None, (ref() for ref in memory.guarded)):
            if op := self._owners.pop(saved, None):
                look = partial(self._compare_late, op, saved)
                self._hooks.append(self.graph[op].register_prehook(look))

    def _compare_late(self, op: Op, saved: Saved, _: object) -> None:
        with internals.unobserved():
            if saved.state == "held":
                self._compare(op, saved)

    def _compare(self, op: Op, saved: Saved) -> None:
        node = self.graph[op]
        if not self._is_read(op, node, saved):
            return
        if saved.keeper in ("node", "ctx"):
            # Ask the node, as `p.data = ...` changes what it holds and leaves the old memory be.
            tensor = next((s.tensor for s in internals.slots(node) if s.name == saved.slot), None)
        else:
            stale = saved.keeper == "sealed" and snapshot.version_now(saved) != saved.version
            tensor = None if stale else saved.view()
        self.handed(saved, tensor)

    def _is_read(self, op: Op, node: Node, saved: Saved) -> bool:
        slots = _READ_FOR.get(op.name.partition("Backward")[0], {})
        if saved.slot not in slots or internals.is_custom(node):
            return True
        position = slots[saved.slot]
        parent = None if position is None else node.next_functions[position][0]
        return parent is not None and nodes.op_of(parent) in self.wanted

    def handed(self, saved: Saved, tensor: Tensor | None) -> None:
        """Backward is about to use `tensor` in place of what was saved."""
        if saved.fingerprint is None or records.fingerprint(tensor) in (None, saved.fingerprint):
            return
        saved.state = "silent"
        if saved.keeper == "node":
            saved.now = saved.version
        self.silent.append(saved)

    def finish(self, error: BaseException | None, keep_graph: bool) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        text = str(error) if isinstance(error, RuntimeError) else ""
        newest_first = sorted(self.runs, key=lambda op: -op.number) if error or self.silent else []
        twice = self._freed_earlier(newest_first) if internals.is_freed_error(text) else None
        if not keep_graph:
            self._release(failed=error is not None)
        if internals.is_stale_error(text):
            self._report_stale(newest_first, text)
        elif internals.is_freed_error(text):
            self._report(advice.freed(twice, self.event, text), twice)
        silent = {saved for saved in self.silent if saved.state == "silent"}
        self._report_each([(op, s) for op in newest_first for s in op.saved if s in silent], "")

    def _release(self, failed: bool) -> None:
        for op in self.runs:
            if op.freed_by is None and (not failed or _is_freed(self.graph[op])):
                op.freed_by = self.event
                for saved in op.saved:
                    saved.freed = saved.keeper != "ctx"

    def _freed_earlier(self, ops: list[Op]) -> Op | None:
        spent = (op for op in ops if op.freed_by or any(saved.freed for saved in op.saved))
        return next(
            (op for op in spent if op.name == "CopySlices" or _is_freed(self.graph[op])), None
        )

    def _report_stale(self, ops: list[Op], error: str) -> None:
        stale = [(op, saved, text) for op in ops for saved, text in refresh(op, self.graph[op])]
        if not stale:  # A checkpoint keeps its arguments outside the graph, and checks those.
            stale = [
                (op, s, "")
                for op in ops
                for s in op.saved
                if s in self.silent and s.keeper == "replay"
            ]
        for _, saved, _ in stale:
            saved.state = "stale"
            self._blame_accumulation(saved)
        shape, version, now = internals.read_stale_error(error)
        stale.sort(
            key=lambda each: (
                (each[1].version, each[1].now) != (version, now)
                or (each[2] != "" and internals.read_stale_error(each[2])[0] != shape)
            )
        )
        if stale:
            self._report_each([(op, saved) for op, saved, _ in stale], error)
        elif not any(f.error == error for log in self.logs for f, _ in log.findings.values()):
            # A nested backward pass has already explained its own failure.
            self._report(advice.stale_unseen(error), None)

    def _blame_accumulation(self, saved: Saved) -> None:
        """Backward adds to each `.grad` unseen, from C++. If this is one, blame backward."""
        passes = (
            [each for each in self.logs[0].passes if each.time > saved.time] if self.logs else []
        )
        if not passes or not saved.memory or saved.writes():
            return
        tensors = [tensor for _, tensor in names.named_tensors(places.user_frames())]
        grads = (
            each.grad
            for each in tensors
            if internals.is_leaf(each) and internals.base(each) is each
        )
        if any(grad is not None and records.known_memory(grad) is saved.memory for grad in grads):
            saved.memory.log(Write(passes[0].time, passes[0].place, "accumulate", "", saved.now))

    def _report_each(self, faults: list[tuple[Op, Saved]], error: str) -> None:
        """One finding for each set of writing lines: a step that spoils fifty weights is one."""
        blamed: set[object] = set()
        for op, saved in faults:
            writes = snapshot.culprits(saved)
            lines = {w.place and (w.place.file, w.place.line) for w in writes} or {None}
            if not lines <= blamed:
                name_memories()
                self._report(advice.overwritten(op, saved, "" if blamed else error), op)
                blamed |= lines

    def _report(self, finding: Finding, op: Op | None) -> None:
        for log in self.logs:
            if log.wants(finding.key):
                name_memories()
                picture = snapshot.take(self.roots, log.passes, op, before=self.event)
                log.findings[finding.key] = (finding, picture)


def refresh(op: Op, node: Node) -> list[tuple[Saved, str]]:
    """Ask PyTorch about an op's saved tensors. Return the stale ones, each with its error."""
    # Reading what hooks hold would run them, and PyTorch 2.6 does not say that they are there.
    if op.freed_by or all(saved.keeper in ("hooks", "replay") for saved in op.saved):
        return []
    slots = {slot.name: slot for slot in internals.slots(node) if slot.checked}
    stale = []
    for saved in op.saved:
        # A list of tensors is read as one, so its error does not say which of them is stale.
        slot = slots.get(saved.slot) or slots.get(saved.slot.partition("[")[0])
        if saved.keeper == "sealed":
            saved.now = saved.memory.version_after(saved.time) if saved.memory else None
            if saved.now is not None:
                stale.append((saved, ""))
        elif saved.keeper != "node" or slot is None:
            continue
        elif slot.state == "freed":
            saved.freed = True
        elif slot.state == "held":
            saved.now = saved.version
        elif slot.state == "stale":
            shape, version, now = internals.read_stale_error(slot.error)
            counted = saved.memory.version_after(saved.time) if saved.memory else None
            if slot.name == saved.slot or (shape, version) == (saved.shape, saved.version):
                saved.now = counted if now is None else now
                stale.append((saved, slot.error))
    if len(stale) > 1 and "[" in stale[0][0].slot:
        stale = [pair for pair in stale if pair[0].writes()] or stale
    for saved, _ in stale:
        saved.state = "stale"
    return stale


def name_memories() -> None:
    for name, tensor in names.named_tensors(places.user_frames()):
        if (memory := records.known_memory(tensor)) and not memory.name:
            memory.name = name


def name_leaves(ops: Iterable[Op]) -> None:
    """Search the user's variables, but only when the graph has a leaf not yet searched for."""
    new = [op.leaf[0] for op in ops if op.leaf and op.leaf[0] and not op.leaf[0].searched]
    if new:
        name_memories()
    for memory in new:
        memory.searched = True


def _is_freed(node: Node) -> bool:
    return any(slot.state == "freed" for slot in internals.slots(node))


def _node_of(root: Any) -> Node:
    """The node of a tensor or a GradientEdge."""
    return root.grad_fn if isinstance(root, Tensor) else getattr(root, "node", None)


def _what_runs(
    graph: dict[Op, Node], roots: Sequence[Op], inputs: Sequence[Any]
) -> tuple[set[Op], set[Op]]:
    """The ops that backward will run to reach `inputs`, and those it will send a gradient to."""
    ends = {nodes.op_of(node) for node in map(_node_of, inputs) if node is not None}
    leaves = {id(each) for each in inputs}
    wanted: set[Op] = set()
    runs: set[Op] = set()
    for op in snapshot.in_order(roots):
        if any(each in wanted for each in op.inputs):
            runs.add(op)
            wanted.add(op)
        elif op in ends or (op.leaf and id(getattr(graph[op], "variable", None)) in leaves):
            wanted.add(op)
    return runs, wanted
