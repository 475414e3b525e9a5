"""What tracing costs, beside anomaly mode, as ratios within one run.

python benchmarks/tracing.py [time] [memory] [scale]
"""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import nn

import grader

Step = Callable[[], None]
MODES: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "untraced": nullcontext,
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
    "traced": grader.trace,
}


def training_step(
    model: nn.Module, x: torch.Tensor, classes: int, adam: bool, numpy: bool = False
) -> Step:
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(model.parameters(), lr=1e-3)
    labels = torch.randint(classes, (len(x),))
    x = torch.from_numpy(x.numpy().copy()) if numpy else x

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def mlp(adam: bool = False) -> Step:
    layers = nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4)
    return training_step(nn.Sequential(*layers), torch.randn(8, 16), 4, adam)


def cnn(batch: int, numpy: bool = False) -> Step:
    blocks = [
        nn.Sequential(
            nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(True), nn.MaxPool2d(2)
        )
        for a, b in ((3, 16), (16, 32), (32, 64))
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 10))
    return training_step(model, torch.randn(batch, 3, 32, 32), 10, False, numpy)


def transformer(batch: int) -> Step:
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(100, 128), nn.TransformerEncoder(layer, 2), nn.Flatten(), nn.Linear(4096, 10)
    )
    return training_step(model, torch.randint(100, (batch, 32)), 10, adam=True)


MODELS: dict[str, tuple[Callable[[], Step], int]] = {
    "tiny MLP, SGD": (mlp, 100),
    "tiny MLP, Adam": (lambda: mlp(adam=True), 100),
    "CNN, batch 16": (lambda: cnn(16), 6),
    "CNN, batch 64": (lambda: cnn(64), 3),
    "CNN, batch 16 from NumPy": (lambda: cnn(16, numpy=True), 6),
    "transformer, batch 16": (lambda: transformer(16), 5),
    "transformer, batch 64": (lambda: transformer(64), 3),
}


def times() -> None:
    for name, (make, steps) in MODELS.items():
        step = make()
        taken: dict[str, list[float]] = {mode: [] for mode in MODES}
        for _ in range(31):  # Interleaved, so that a drifting machine slows each mode alike.
            for mode, context in MODES.items():
                with context():
                    step()
                    start = time.process_time()
                    for _ in range(steps):
                        step()
                    taken[mode].append((time.process_time() - start) / steps)
        base = taken.pop("untraced")
        ratios = {
            mode: statistics.median(map(float.__truediv__, each, base))
            for mode, each in taken.items()
        }
        shown = ", ".join(f"{mode} {ratio:.2f}x" for mode, ratio in ratios.items())
        print(f"{name}: untraced {1000 * statistics.median(base):.2f} ms, {shown}")


def peak(model: str, mode: str, steps: int) -> int:
    """In a process of its own, since a peak never comes down."""
    return int(
        subprocess.check_output([sys.executable, __file__, "--peak", model, mode, str(steps)])
    )


def memory() -> None:
    for model in ("CNN, batch 64", "transformer, batch 64"):
        print(
            f"{model}: peak memory "
            f"{peak(model, 'traced', 30) / peak(model, 'untraced', 30):.3f}x untraced"
        )
    short, long = (peak("tiny MLP, Adam", "traced", steps) for steps in (1000, 10_000))
    print(f"tiny MLP: peak memory at 10,000 steps is {long / short:.4f}x that at 1,000")


def scale() -> None:
    def program() -> None:
        y = torch.ones(4, requires_grad=True).exp()
        first = y
        for _ in range(15_000):
            y = (y * 0.99).tanh()
        first += 1
        y.sum().backward()

    start = time.perf_counter()
    try:
        with grader.trace() as trace:
            program()
    except RuntimeError:
        explained = time.perf_counter()
        trace.graph()._repr_html_()
        trace.timeline()._repr_html_()
        print(
            f"30,000 nodes: explained in {explained - start:.1f} s, drawn in "
            f"{time.perf_counter() - explained:.1f} s"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:2] == ["--peak"]:
        run = MODELS[sys.argv[2]][0]()
        with MODES[sys.argv[3]]():
            for _ in range(int(sys.argv[4])):
                run()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    else:
        for part in sys.argv[1:] or ["time", "memory", "scale"]:
            {"time": times, "memory": memory, "scale": scale}[part]()
