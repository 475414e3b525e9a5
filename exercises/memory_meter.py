"""Measure a training step's memory in the same way on any device."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode


class Usage(NamedTuple):
    curve: list[float]  # megabytes alive after each operation
    kept: float  # when the forward pass has ended
    peak: float


def measure(forward: Callable[[], Tensor]) -> Usage:
    """Run forward() and its backward, counting the memory of the tensors that they make."""
    alive: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()
    curve = [0.0]

    def megabytes() -> float:
        return sum(storage.nbytes() for storage in alive.values()) / 2**20

    class Meter(TorchDispatchMode):  # PyTorch shows it every operation.
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            given = {t.untyped_storage().data_ptr() for t in args if isinstance(t, Tensor)}
            for t in result if isinstance(result, tuple) else [result]:
                if isinstance(t, Tensor) and t.untyped_storage().data_ptr() not in given:
                    alive[t.untyped_storage().data_ptr()] = t.untyped_storage()
            curve.append(megabytes())
            return result

    with Meter():
        loss = forward().sum()
        kept = megabytes()
        if loss.requires_grad:
            loss.backward()
    return Usage(curve, kept, max(curve))
