"""Work out what a custom backward would give on the old values, without running it twice.

It may print, count or talk to other ranks. So it runs once, and each torch call that it makes is
repeated on private twins of the tensors, which start from the old values.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from grader.tracing import calls, harm, internals, records, regions, snapshots
from grader.tracing.harm import Grads
from grader.tracing.reads import Change
from grader.tracing.records import Flows

_FOLLOWED = frozenset({"grad", "requires_grad=", "__bool__", "backward"})
_STRANGER, _GRADIENT, _FIRST_CHANGE = 1, 2, 2
"""Bits of a flow: from a tensor of unknown origin, from a gradient that differs, from a change."""


class _Lost(Exception):
    """The twins can no longer follow."""


class Mirror(TorchFunctionMode):
    def __init__(self, grads: Grads, meant: Grads, held: Sequence[Tensor]) -> None:
        super().__init__()
        self.is_lost = False
        self.changes: list[Change] = []
        self.leaves: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        """Each leaf that a nested backward pass reached, with its meant and its real gradient."""
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: dict[int, tuple[UntypedStorage, UntypedStorage]] = {}
        self._outside: list[Tensor] = []
        self._flows, self._sources, self._used, self._bytes = Flows(), 0, 0, 0
        self._flows.spread(0, [*held, *calls.tensors(grads)])
        for actual, twin in zip(grads, meant, strict=True):
            if twin is not actual and twin is not None:
                self.is_lost |= actual is None
                if actual is not None:
                    self._twins[id(actual)] = actual, twin
                    self._flows.spread(_GRADIENT, [actual])
                    self._sources = _GRADIENT

    def undo(self, change: Change) -> None:
        """Give the twins the old values."""
        bit = 1 << _FIRST_CHANGE + len(self.changes)
        self.changes.append(change)
        self._sources |= bit
        with internals.plain_tensors():
            self._flows.spread(bit, [regions.view(change.storage, change.layout)])
            if change.old and change.has_old_values:
                twin = self._attempt(self._storage_twin, change.storage)
                if twin is not None:
                    regions.write(twin, change.layout, change.old.values())

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, calls.name_of(func)
        if name in calls.IDLE and name not in _FOLLOWED:
            return func(*args, **kwargs)
        inputs = calls.tensors((*args, *kwargs.values()))
        is_factory = name.endswith("_like") or (name[:4] == "new_" and name != "new_tensor")
        inputs = [] if is_factory else inputs
        twin = self._attempt(self._call, name, func, args, kwargs, inputs) if inputs else None
        result = func(*args, **kwargs)
        with internals.unobserved():
            written = calls.targets(name, func, args, kwargs)[1]
            flow = self._flows.of(inputs) | (self._used if name == "grad" else 0)
            self._used |= flow
            self._flows.spread(flow, calls.tensors((result, written)))
        if inputs:
            self._attempt(self._pair, result, twin, flow)
        return result

    def backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[[], None]:
        """Repeat a nested pass, as a checkpoint makes. Call the result after the real one."""
        with internals.unobserved():
            self._used |= self._flows.of(calls.tensors(args[:2]))
            before = [(t, t.grad if t.grad is None else t.grad.clone()) for t in self._outside]
        self._attempt(lambda: run(*self._mapped(args), **self._mapped(kwargs)))

        def gather() -> None:
            for leaf, old in before:
                actual = leaf.grad if old is None or leaf.grad is None else leaf.grad - old
                self.leaves.append((leaf, self._twins[id(leaf)][1].grad, actual))

        return lambda: self._attempt(gather)

    def twin_of(self, tensor: Tensor) -> Tensor | None:
        return self._attempt(self._twin, tensor)

    def result(self, outputs: Grads) -> tuple[Grads | None, list[Change]]:
        """What backward would have returned, if known; and the changes that went into it."""
        tensors = calls.tensors(outputs)
        meant = self._attempt(self._mapped, list(outputs))
        self._attempt(self._check, tensors)
        reached = self._flows.of(tensors) | (self._used if self.leaves else 0)
        # A compiled extension reads its arguments unseen, and its results come from nowhere.
        self.is_lost |= bool(reached & _STRANGER and self._sources & ~self._used & ~reached)
        bits = {1 << _FIRST_CHANGE + n: change for n, change in enumerate(self.changes)}
        if not self.is_lost:
            return meant, [change for bit, change in bits.items() if bit & reached]
        return None, [
            change
            for bit, change in bits.items()
            if bit & self._used or not all(saved.is_minor for saved, _ in change.blamed)
        ]

    def _attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            with internals.unobserved():
                return None if self.is_lost else function(*args)
        except Exception:  # The twins' values may fail where the real ones do not.
            self.is_lost = True
            return None

    def _call(self, name: str, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        twin_args, twin_kwargs = self._mapped(args), self._mapped(kwargs)
        self._check(inputs)
        acts_outside = any(
            callable(e) or type(e) is torch.Generator for e in (*args, *kwargs.values())
        )
        if acts_outside or name in calls.EXPOSES or internals.is_foreign_operator(func):
            if self._flows.of(inputs) > _STRANGER or any(each.requires_grad for each in inputs):
                raise _Lost
            return None
        devices = {each.device for each in inputs if each.device.type == "cuda"}
        with torch.random.fork_rng(devices):
            return func(*twin_args, **twin_kwargs)

    def _check(self, tensors: Sequence[Tensor]) -> None:
        """A tensor that no change went into is equal to its twin, unless unseen code wrote."""
        for tensor in tensors:
            is_plain = self._flows.of([tensor]) <= _STRANGER
            if is_plain and harm.difference(self._twin(tensor), tensor) is not None:
                raise _Lost

    def _pair(self, result: Any, twin: Any, flow: int) -> None:
        outputs, twins = calls.tensors((result,)), calls.tensors((twin,))
        if not outputs and flow > _STRANGER and result != twin:
            raise _Lost  # A Python value differs, and there is no telling where it goes.
        for output, each in zip(outputs, twins, strict=twin is not None):
            self._twins[id(output)] = output, each
            self._count(each.numel() * each.element_size())

    def _mapped(self, value: Any) -> Any:
        return calls.mapped(Tensor, self._twin, value)

    def _twin(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._twins:
            if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_conj():
                raise _Lost
            storage = self._storage_twin(tensor.untyped_storage())
            with internals.plain_tensors():
                twin = regions.view(storage, regions.layout_of(tensor))
            self._twins[id(tensor)] = tensor, twin.requires_grad_(tensor.requires_grad)
            self._flows.setdefault(records.memory_of(tensor), _STRANGER)
            self._outside += [tensor] if tensor.requires_grad and tensor.is_leaf else []
        real, twin = self._twins[id(tensor)]
        if real.requires_grad and not twin.requires_grad and torch.is_grad_enabled():
            raise _Lost  # A custom Function made it, and only its forward pass was repeated.
        return twin

    def _storage_twin(self, storage: UntypedStorage) -> UntypedStorage:
        if id(storage) not in self._storages:
            self._count(storage.nbytes())
            self._storages[id(storage)] = storage, storage.clone()
        return self._storages[id(storage)][1]

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > snapshots.MAX_BYTES:
            raise _Lost
