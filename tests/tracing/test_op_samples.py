"""A seeded part of the sweep in benchmarks/op_samples.py."""

import random
from collections import Counter

import pytest


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.filterwarnings("ignore")
def test_harmful_writes_are_found_and_harmless_ones_are_not():
    from benchmarks.op_samples import Result, ops, trials

    chosen = random.Random(0).sample(ops(), 60)
    seen = Counter(result for op in chosen for result in trials(op))
    assert seen.keys() == {Result.FOUND, Result.LEFT_ALONE} and seen.total() > 100
