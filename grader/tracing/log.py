"""What one trace has gathered."""

from collections import deque
from dataclasses import dataclass, field

from grader.tracing.findings import Finding
from grader.tracing.places import Place
from grader.tracing.records import Cut, Op, Pass
from grader.tracing.snapshot import Snapshot

MAX_FINDINGS = 50

_UNSEEN = {
    "compile": "Part of this program ran under torch.compile, where tracing cannot see. "
    "Run it again with TORCHDYNAMO_DISABLE=1 set.",
    "process": "This program started other processes, and tracing does not follow them. "
    "Run each under it, as in `torchrun --nproc-per-node 2 -m grader explain train.py`.",
    "tensor": (
        "This program uses a kind of tensor that tracing cannot read, so writes to it went unseen."
    ),
    "nodes": "Part of the graph was built out of sight: before tracing began, by torch.compile or "
    "TorchScript, or on an older thread. Trace the forward pass as well, in plain Python.",
}


@dataclass
class Log:
    findings: dict[object, tuple[Finding, Snapshot]] = field(default_factory=dict)
    blind_spots: dict[str, str] = field(default_factory=dict)
    cuts: dict[Cut, None] = field(default_factory=dict)
    writes: dict[Place, None] = field(default_factory=dict)
    passes: deque[Pass] = field(default_factory=lambda: deque(maxlen=8))
    pass_count: int = 0
    last_roots: tuple[Op, ...] = ()
    last_op: Op | None = None

    def unseen(self, what: str) -> None:
        self.blind_spots[what] = _UNSEEN[what]

    def wants(self, key: object) -> bool:
        """Whether this fault is new. A repeat in a loop is not."""
        return key not in self.findings and len(self.findings) < MAX_FINDINGS

    def roots(self) -> tuple[Op, ...]:
        """The graph of the last backward pass; if there was none, the last one built."""
        return self.last_roots or ((self.last_op,) if self.last_op else ())
