"""A case's arguments: the tensors, modules and optimizers among them, and what becomes of each."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from grader.checking.observation import Array, Change, Update, array
from grader.tracing import internals, nodes, records


class Arguments:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.values = dict(given)
        found = [pair for name, value in given.items() for pair in _parts(name, value)]
        self.leaves = {n: v for n, v in _once(found) if isinstance(v, Tensor) and v.requires_grad}
        self.optimizers = {n: v for n, v in found if isinstance(v, Optimizer)}
        for name, value in given.items():
            if type(value) is Tensor and value.requires_grad:
                # As in a real model, an input is not a leaf, so PyTorch would let a write through.
                self.values[name] = value.clone()
                nodes.make_leaf(self.values[name])
        self.tensors = {n: v for n, v in _once(self._all()) if isinstance(v, Tensor)}
        for name, tensor in self.tensors.items():
            if (memory := records.memory_of(tensor)) and not memory.name:
                memory.name, memory.searched = name, True
        self._before = {n: (internals.version(t), array(t)) for n, t in self.tensors.items()}
        self._shapes = {name: _make_up(name, value) for name, value in self.values.items()}
        self.updates: list[Update] = []
        for name, optimizer in self.optimizers.items():
            optimizer.register_step_post_hook(lambda each, *_, name=name: self._stepped(name, each))

    def in_order(self, starter: Callable[..., Any]) -> list[Any]:
        """Passed by position, so that an answer may rename its parameters."""
        bound = inspect.signature(starter).bind(**self.values)
        bound.apply_defaults()
        return list(bound.arguments.values())

    def _all(self) -> list[tuple[str, Any]]:
        return [pair for name, value in self.values.items() for pair in _parts(name, value)]

    def _stepped(self, name: str, optimizer: Optimizer) -> None:
        own = {id(each) for group in optimizer.param_groups for each in group["params"]}
        leaves = {n: leaf for n, leaf in self.leaves.items() if id(leaf) in own}
        # An endless loop must not fill the memory before its time is up.
        if len(self.updates) < 200:
            with internals.unobserved():
                weights = {n: array(leaf) for n, leaf in leaves.items()}
                self.updates.append(Update(name, _gradients(leaves), weights))

    def gradients(self) -> dict[str, Array | None]:
        return _gradients(self.leaves)

    def changes(self) -> dict[str, Change]:
        changed = {}
        for name, tensor in self.tensors.items():
            now = array(tensor)
            version, before = self._before[name]
            # The second test is for a NaN, which is not equal to itself.
            if internals.version(tensor) != version or (
                now != before and repr(now) != repr(before)
            ):
                memory = records.known_memory(tensor)
                writes = memory.writes_after(0) if memory else []
                own = [w.place for w in writes if w.manner not in ("optimizer", "fused")]
                changed[name] = Change(own[0] if own else None, now)
        for name, value in self.values.items():
            if _make_up(name, value) != self._shapes[name]:
                changed[name] = Change(None, None)
        return changed


def _gradients(leaves: Mapping[str, Tensor]) -> dict[str, Array | None]:
    return {name: None if leaf.grad is None else array(leaf.grad) for name, leaf in leaves.items()}


def _make_up(name: str, value: Any) -> list[object]:
    """Changes when a list loses an item, a layer is swapped, or a module changes its mode."""
    layers = value.modules() if isinstance(value, nn.Module) else ()
    return [
        *((path, id(part)) for path, part in _parts(name, value) if isinstance(part, Tensor)),
        *((id(layer), layer.training) for layer in layers),
    ]


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor | Optimizer):
        yield name, value
    elif isinstance(value, nn.Module):
        for path, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield f"{name}.{path}", tensor
    elif hasattr(value, "_asdict") or dataclasses.is_dataclass(value):
        for key, item in (value._asdict() if isinstance(value, tuple) else vars(value)).items():  # type: ignore[attr-defined]
            yield from _parts(f"{name}.{key}", item)
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{name}[{key!r}]", item)


def _once(parts: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in parts:
        first.setdefault(id(value), (name, value))
    return list(first.values())
