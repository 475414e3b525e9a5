"""Open and close traces, and look at a graph that may never have been traced."""

import sys
import threading
from contextlib import ExitStack
from types import FrameType, TracebackType
from typing import Self

from torch import Tensor

from grader.tracing import backward, internals, names, nodes, patches, places, snapshot, tracebacks
from grader.tracing.findings import Finding
from grader.tracing.log import Log
from grader.tracing.places import Place
from grader.tracing.recorder import Recorder
from grader.tracing.records import Cut, Op, memory_of
from grader.tracing.snapshot import Snapshot

# Traces may nest or overlap. They share one recorder, so that nothing is recorded twice.
_recorder = Recorder()
_patches = ExitStack()
_lock = threading.Lock()


class Session:
    """Records the code inside its `with` block."""

    def __init__(self) -> None:
        self._log = Log()
        self._undo: ExitStack | None = None
        self._escaped = ""

    def __enter__(self) -> Self:
        if self._undo is not None:
            raise RuntimeError("This trace is already open. Call grader.trace() for another.")
        self._undo = ExitStack()
        self._compiled = internals.compiled_graphs()
        with _lock:
            if not _recorder.logs:
                _patches.push(patches.install(_recorder))
                _recorder.home_thread = threading.get_ident()
            _recorder.logs = [*_recorder.logs, self._log]
        places.forget_sources()
        opener: FrameType = sys._getframe(1)
        places.entry_frames.append(opener)
        self._undo.callback(places.entry_frames.remove, opener)
        if not internals.has_mode(_recorder):
            patches.cover_open_hooks(self._undo)
        self._undo.enter_context(patches.recording(_recorder))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            with internals.unobserved():
                _recorder.catch_up()
                if not self._log.last_roots and self._log.last_op:
                    backward.name_memories()
        finally:
            self._close()
        if internals.compiled_graphs() != self._compiled:
            self._log.unseen("compile")
        tracebacks.clean(error)
        self._escaped = str(error) if isinstance(error, RuntimeError) else ""

    def _close(self) -> None:
        if self._undo:
            self._undo.close()
        self._undo = None
        with _lock:
            _recorder.logs = [log for log in _recorder.logs if log is not self._log]
            if not _recorder.logs:
                _patches.close()
                _recorder.reset()
                names.forget_modules()

    def _ranked(self) -> list[tuple[Finding, Snapshot]]:
        def rank(pair: tuple[Finding, Snapshot]) -> tuple[bool, bool]:
            error = pair[0].error
            return not (error and error in self._escaped), not error

        return sorted(self._log.findings.values(), key=rank)

    @property
    def findings(self) -> list[Finding]:
        """The faults found so far. The one that PyTorch's error is about comes first."""
        return [finding for finding, _ in self._ranked()]

    @property
    def blind_spots(self) -> list[str]:
        """What tracing could not see, each with its remedy. Empty when it saw everything."""
        return list(self._log.blind_spots.values())


def snapshot_of(session: Session, finding: int | None = 0) -> Snapshot:
    """The graph of a finding; with none, that of the last backward pass."""
    if finding is not None and (ranked := session._ranked()):
        return ranked[finding][1]
    log = session._log
    return snapshot.take(log.roots(), log.passes, before=log.passes[-1] if log.passes else None)


def cuts_of(session: Session) -> list[Cut]:
    return list(session._log.cuts)


def writes_of(session: Session) -> list[Place]:
    """The lines that wrote in place, other than through an optimizer."""
    return list(session._log.writes)


def passes_of(session: Session) -> int:
    return session._log.pass_count


def cut_behind(tensor: Tensor) -> Cut | None:
    """Where this tensor left the graph, if it did so in the trace that is open."""
    return _recorder.cuts.cut_of(tensor)


def inspect_tensor(tensor: Tensor) -> Snapshot:
    """The graph behind a tensor as it is now. Nodes made in a trace keep their lines."""
    with internals.unobserved():
        _recorder.catch_up()
        root = tensor.grad_fn
        if root is None:
            leaf = Op("AccumulateGrad", -1, None, leaf=(memory_of(tensor), tuple(tensor.shape)))
            backward.name_memories()
            return snapshot.take([leaf] if tensor.requires_grad else [])
        graph = nodes.walk([root])
        for op, node in graph.items():
            backward.refresh(op, node)
        backward.name_memories()
        return snapshot.take([next(iter(graph))])
