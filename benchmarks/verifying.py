"""What `verify` and `fix` answer and cost on the sample programs, against a plain run of each.

python benchmarks/verifying.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "tests" / "data" / "programs"
DEEP = """\
import sys, torch
from torch import nn
model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(int(sys.argv[1]))))
for _ in range(3):
    out = model(torch.randn(32, 64)).tanh()
    out.data *= 2
    out.sum().backward()
"""


def seconds(*args: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, args)], capture_output=True)
    return time.perf_counter() - start


def measured(command: str, *args: object) -> tuple[float, dict[str, object]]:
    taken = seconds("-m", "grader", command, "--json", "out.json", *args)
    return taken, json.loads(Path("out.json").read_bytes())


def main() -> None:
    ratios: dict[str, list[float]] = {"verify": [], "fix": []}
    answers: Counter[str] = Counter()
    for folder in ("healthy", "raises", "silent", "other"):
        for path in sorted((PROGRAMS / folder).glob("*.py")):
            plain = seconds(path)
            for command, key in (("verify", "verdict"), ("fix", "status")):
                taken, result = measured(command, path)
                ratios[command].append(taken / plain)
                answers[f"{command} on {folder}: {result[key]}"] += 1
    print(*(f"{answer}: {number}" for answer, number in sorted(answers.items())), sep="\n")
    for command, found in ratios.items():
        print(f"{command}: median {statistics.median(found):.2f}x, worst {max(found):.1f}x")
    Path("deep.py").write_text(DEEP, encoding="utf-8")
    for command in ratios:
        runs = [measured(command, "deep.py", layers)[1]["runs"] for layers in (4, 40)]
        print(f"{command}: {runs[0]} runs with 4 layers, and {runs[1]} with 40")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
