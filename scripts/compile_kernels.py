"""Runs a tiny demo in a temporary folder, which leaves Numba's compiled kernels in their cache."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rankmill.simulator import Shop
from rankmill.steps.demo import demo

with TemporaryDirectory() as folder:
    demo(Path(folder), ["model.trees=5"], Shop(lists_per_day=1_000, items=300, queries=30, users=300))
