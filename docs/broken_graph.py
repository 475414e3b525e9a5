"""Draw the README's picture: python docs/broken_graph.py"""

from contextlib import suppress
from pathlib import Path

import torch

import grader
from grader.tracing import places

PROGRAM = """\
layer = torch.nn.Linear(10, 10)
hidden = layer(torch.randn(4, 10))
out = torch.relu(hidden)
out *= 2
out.sum().backward()"""

places.register_source("train.py", PROGRAM)
with suppress(RuntimeError), grader.trace() as trace:
    exec(compile(PROGRAM, "train.py", "exec"), {"torch": torch})
trace.graph().save(Path(__file__).with_name("broken-graph.svg"))
