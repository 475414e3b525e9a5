"""Records to JSON values and back, by their annotations.

Decoding checks every type, since an observation may come from a process that ran a student's code.
"""

import dataclasses
import types
import typing
from functools import cache
from typing import Any, TypeVar

RecordT = TypeVar("RecordT")


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if dataclasses.is_dataclass(value):
        return [encode(getattr(value, each.name)) for each in dataclasses.fields(value)]
    if isinstance(value, dict):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [each if type(each) is float else encode(each) for each in value]
    raise TypeError(f"{type(value).__name__} is not plain data")


def decode(kind: type[RecordT], value: Any) -> RecordT:
    """Raises ValueError if `value` is not a `kind`."""
    return _decode(kind, value)


@cache
def _fields(record: type) -> list[Any]:
    return list(typing.get_type_hints(record).values())


def _decode(kind: Any, value: Any) -> Any:
    if kind in (str, int, float, bool):
        _require(type(value) is kind, kind)
        return value
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _decode(parts[0], value)
    if origin is typing.Literal:
        _require(value in parts, kind)
        return value
    if origin is dict:
        _require(isinstance(value, dict), kind)
        return {key: _decode(parts[1], each) for key, each in value.items()}
    _require(isinstance(value, list), kind)
    if origin is tuple and parts[-1] is ...:
        if parts[0] is float:  # The bulk of the data.
            _require(set(map(type, value)) <= {float}, kind)
            return tuple(value)
        return tuple(_decode(parts[0], each) for each in value)
    items = [_decode(*pair) for pair in zip(parts or _fields(kind), value, strict=True)]
    return tuple(items) if origin is tuple else kind(*items)


def _require(condition: bool, kind: Any) -> None:
    if not condition:
        raise ValueError(f"not a {kind}")
