"""Tell from a torch call's name and arguments what it is about to overwrite."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from torch import Tensor

# Calls that neither write, make a node nor cut one, and come too often to look at.
IDLE = frozenset(
    """
    shape size dim ndim dtype device numel stride layout is_sparse is_cuda is_meta is_nested
    is_complex is_floating_point is_contiguous is_leaf requires_grad requires_grad= grad grad=
    grad_fn _version _base _set_grad_enabled __len__ __hash__ __repr__ __format__ __bool__
    backward retain_grad register_hook untyped_storage data_ptr element_size
    _record_function_enter_new _record_function_exit
    """.split()  # noqa: SIM905
)
SHARES_WITH_NUMPY = frozenset({"numpy", "__array__", "__dlpack__"})
CUTS = {
    "detach": "detach",
    "detach_": "detach",
    "data": "data",
    "tensor": "copy",
    "new_tensor": "copy",
    "item": "number",
    "tolist": "number",
    "__float__": "number",
}
UNCOUNTED = frozenset({"fused", "statistics", "rebind", "collective"})
"""Manners of writing that leave the version counter alone."""

BY_HAND = frozenset({"op", "index", "flag", "out", "reshape", "rebind"})
"""Manners in which the line itself asks for the write."""

# isinstance(x, Tensor) is slow when the answer is no.
_PLAIN = frozenset({int, float, bool, str, type(None), slice})
_NOT_WRITES = frozenset({"requires_grad_", "detach_", "share_memory_", "rename_"})
_RESHAPES = frozenset(
    "squeeze_ unsqueeze_ transpose_ t_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_".split()  # noqa: SIM905
)
_OPERATORS = frozenset(
    f"__i{op}__"
    for op in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
)
_SPECIAL = {
    "__setitem__": "index",
    "data=": "rebind",
    "set_": "rebind",
    "batch_norm": "statistics",
    "native_batch_norm": "statistics",
    "instance_norm": "statistics",
    "embedding": "max_norm",
    "embedding_bag": "max_norm",
    "_broadcast_coalesced": "ddp",
    "all_reduce": "collective",
    "broadcast": "collective",
}


def name_of(func: Any) -> str:
    """`add_` for a function or method, `data` for reading a property, `data=` for setting it."""
    name = getattr(func, "__name__", "")
    if name == "__get__" or name == "__set__":
        descriptor = func.__self__
        attribute = getattr(descriptor, "__name__", "") or descriptor.fget.__name__
        return attribute if name == "__get__" else attribute + "="
    return name.partition(".")[0]


def tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value:
            # Data on its way into torch.tensor() can be millions of numbers.
            plain_data = len(value) > 16 and isinstance(value[0], int | float)
            found += [] if plain_data else tensors(value)
    return found


@lru_cache(maxsize=4096)
def _manner(name: str) -> str:
    if name in _RESHAPES:
        return "reshape"
    if name in _OPERATORS or (name[-1:] == "_" and name[-2:] != "__" and name not in _NOT_WRITES):
        return "fused" if name.startswith("_fused_") else _SPECIAL.get(name, "op")
    return _SPECIAL.get(name, "")


def targets(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, list[Tensor]]:
    """The manner of the write that this call will make, and the tensors it will write to."""
    manner = _manner(name)
    if kwargs.get("out") is not None:
        return "out", tensors([kwargs["out"]])
    if kwargs.get("inplace"):
        manner = "flag"
    if not manner:
        return "", []
    if manner == "statistics":
        if len(args) > 5:  # torch.batch_norm(input, weight, bias, mean, var, training, ...)
            return manner, tensors(args[3:5]) if args[5] else []
        training = kwargs.get("training") or kwargs.get("use_input_stats")
        running = (*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var"))
        return manner, tensors(running) if training else []
    if manner == "max_norm":
        return manner, tensors(args[1:2]) if kwargs.get("max_norm") is not None else []
    if manner == "ddp":
        return manner, tensors(args[1:2])
    return manner, tensors(args[:1] or list(kwargs.values())[:1])
