"""Runs a tiny demo in a temporary folder and serves it, which leaves Numba's compiled kernels in their cache."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rankmill import Reranker
from rankmill.simulator import Shop
from rankmill.steps.demo import demo

with TemporaryDirectory() as folder:
    demo(Path(folder), ["model.trees=5"], Shop(lists_per_day=1_000, items=300, queries=30, users=300))
    Path(folder, "rules.toml").write_text('cap = [{ by = "brand", at_most = 1 }]')
    own = [f"mlflow.tracking_uri=sqlite:///{Path(folder).resolve()}/.rankmill/mlflow.db", 'diversity.by=["brand"]']
    Reranker(folder, own, log=False).close()
