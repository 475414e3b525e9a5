"""Rewrite the field guide's table of what common operations save: python docs/saved_table.py"""

import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

GUIDE = Path(__file__).with_name("field-guide.md")
_BETWEEN_MARKERS = re.compile(r"(?<=<!-- saved-table -->\n).*(?=<!-- /saved-table -->)", re.DOTALL)

# Each is both the table's text and the code that is run.
OPERATIONS = (
    *("x + w", "x * 2", "x.sum()", "x.mean()", "x.clone()", "cat([x, w])", "x[0]"),
    *("x.masked_fill(mask, 0)", "where(mask, x, w)", "dropout(x)"),
    *("x * w", "x / w", "x @ w", "linear(x, w)", "x ** 2", "x.log()", "x.abs()", "x.clamp(min=0)"),
    *("leaky_relu(x)", "gelu(x)", "silu(x)", "layer_norm(x, [3])", "mse_loss(x, w)"),
    *("relu(x)", "sigmoid(x)", "tanh(x)", "x.exp()", "x.sqrt()", "softmax(x, 1)"),
    *("log_softmax(x, 1)", "leaky_relu(x, inplace=True)", "x.norm()", "x.std()", "x.amax(1)"),
)
_ROWS = {
    (False, False): "neither",
    (True, False): "its input `x`",
    (False, True): "its result",
    (True, True): "both",
}


def saves(operation: str) -> tuple[bool, bool]:
    """Whether it saves `x`, and whether it saves its result. In place, they count as the result."""
    x, w = (torch.ones(3, 3, requires_grad=True).clone() for _ in range(2))
    names = vars(torch) | vars(F) | {"x": x, "w": w, "mask": torch.eye(3, dtype=torch.bool)}
    saved: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        result = eval(operation, names)
    addresses = {each.untyped_storage().data_ptr() for each in saved}
    kept_x, kept_result = (each.untyped_storage().data_ptr() in addresses for each in (x, result))
    return kept_x and result is not x, kept_result


def table() -> str:
    found = {operation: saves(operation) for operation in OPERATIONS}
    rows = (
        f"| {label} | {', '.join(f'`{each}`' for each in found if found[each] == key)} |\n"
        for key, label in _ROWS.items()
    )
    return "| Saves | Operations |\n| --- | --- |\n" + "".join(rows)


def updated(guide: str) -> str:
    text, count = _BETWEEN_MARKERS.subn(lambda _: table(), guide)
    if not count:
        raise ValueError("Put <!-- saved-table --> and <!-- /saved-table --> back in the guide.")
    return text


if __name__ == "__main__":
    GUIDE.write_text(updated(GUIDE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
