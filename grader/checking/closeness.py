"""How far apart two arrays are, and how to show one."""

import math

import numpy

from grader.checking.observation import Array

TOLERANCE = 1e-4
"""Of the largest true entry. Rewriting a float32 formula moves it by about 1e-6."""
_FLOOR = 1e-2
"""Entries that should be zero are compared as if the largest were this."""


def error(yours: Array | None, true: Array | None) -> float:
    """The largest difference, over the largest true entry. A missing gradient counts as zeros."""
    if yours and true and (yours.shape != true.shape or len(yours.values) != len(true.values)):
        return math.inf
    mine, right = (numpy.array(each.values if each else 0.0) for each in (yours, true))
    with numpy.errstate(all="ignore"):
        gap = numpy.where(mine == right, 0, abs(mine - right)).max(initial=0)
        size = abs(right[numpy.isfinite(right)]).max(initial=_FLOOR)
        return float(gap / size) if numpy.isfinite(gap) else math.inf


def close(yours: Array | None, true: Array | None) -> bool:
    return error(yours, true) <= TOLERANCE


def is_zero(gradient: Array | None) -> bool:
    return gradient is None or not any(gradient.values)


def factor(yours: Array, true: Array) -> float | None:
    """k, if yours is k times the true one."""
    mine, right = numpy.array(yours.values), numpy.array(true.values)
    if (
        mine.shape != right.shape
        or right.size < 2
        or not right.any()
        or not numpy.isfinite(mine).all()
    ):
        return None
    k = float(mine @ right / (right @ right))
    fits = abs(mine - k * right).max() <= 10 * TOLERANCE * abs(mine).max()
    return k if k and fits and abs(k - 1) > 0.01 else None


def percent(fraction: float) -> str:
    return (
        "NaN or infinite"
        if math.isinf(fraction)
        else f"{100 * fraction:,.{0 if fraction >= 0.1 else 2}f}%"
    )


def side_by_side(yours: Array, true: Array) -> list[list[str]]:
    """Rows of (position, yours, expected) for the first entries that differ."""
    size = max((abs(v) for v in true.values if math.isfinite(v)), default=0)
    limit = TOLERANCE * max(size, _FLOOR)
    pairs = enumerate(zip(yours.values, true.values, strict=False))
    differing = [(i, a, b) for i, (a, b) in pairs if a != b and not abs(a - b) <= limit][:4]
    return [
        [
            str([int(n) for n in numpy.unravel_index(i, true.shape)]) if true.shape else "value",
            f"{a:.5g}",
            f"{b:.5g}",
        ]
        for i, a, b in differing
    ]
