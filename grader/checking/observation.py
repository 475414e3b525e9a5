"""What an answer did on one case, as plain data: all that the judge gets to see."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from grader.tracing.findings import Finding
from grader.tracing.places import Place
from grader.tracing.records import Cut
from grader.tracing.snapshot import Snapshot

MAX_VALUES = 200_000


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: str
    values: tuple[float, ...]
    attached: bool = False
    """Whether it requires a gradient."""


@dataclass(frozen=True)
class Update:
    """One optimizer step."""

    optimizer: str
    gradients: dict[str, Array | None]
    weights: dict[str, Array]
    """After the step."""


@dataclass(frozen=True)
class Change:
    """One of the caller's arguments that is not as it was."""

    place: Place | None
    value: Array | None


@dataclass(frozen=True)
class Observation:
    error: str = ""
    error_lines: tuple[Place, ...] = ()
    """The learner's own frames, outermost first."""
    made_on_cpu: tuple[Place, ...] = ()
    findings: tuple[Finding, ...] = ()
    graph: Snapshot | None = None
    returned: str = "None"
    """The result's structure, such as `(tensor, tensor)`."""
    results: tuple[Array, ...] = ()
    changes: dict[str, Change] = field(default_factory=dict)
    gradients: dict[str, Array | None] = field(default_factory=dict)
    updates: tuple[Update, ...] = ()
    cuts: tuple[Cut, ...] = ()
    writes: tuple[Place, ...] = ()
    """The answer's own in-place writes."""
    saved_bytes: int = 0
    budget: int | None = None
    printed: str = ""
    predictions: dict[str, str] = field(default_factory=dict)
    """A quiz's answers."""

    def numbers_only(self) -> "Observation":
        """Without the lines of source, which would give a reference away."""
        changes = {name: Change(None, each.value) for name, each in self.changes.items()}
        return replace(self, findings=(), graph=None, cuts=(), writes=(), changes=changes)


def array(tensor: Tensor) -> Array:
    values: list[float] = []
    if not tensor.is_meta and tensor.numel() <= MAX_VALUES:
        values = tensor.detach().to_dense().cpu().to(torch.float64).flatten().tolist()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Array(tuple(tensor.shape), dtype, tuple(values), tensor.requires_grad)
