"""Each test's verdicts come from one fresh Python, which pays for PyTorch's imports once."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.verifying import worker


@pytest.fixture(scope="session")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        yield processes


@pytest.fixture
def run(pool):
    """`run("verify", text)` or `run("fix", path)` returns what the command would report."""

    def call(command, script, **options):
        if isinstance(script, str):
            Path("train.py").write_text(script, encoding="utf-8")
            script = "train.py"
        return pool.submit(worker.run, os.getcwd(), command, str(script), **options).result()

    return call
