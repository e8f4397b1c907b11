"""Search and recommendation logs in, debiased and gated ranking models out."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankmill.errors import RequestError as RequestError
    from rankmill.serve.reranker import Reranker as Reranker

_PUBLIC = {"Reranker": "rankmill.serve.reranker", "RequestError": "rankmill.errors"}

# Set before any of these libraries is imported; a user's own setting wins.
for _name, _value in {
    # LightGBM's threads wait by spinning, which makes it ten times slower whenever it shares a core.
    "GOMP_SPINCOUNT": "3000",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """Imported on first use, so that Airflow can load this package without NumPy."""
    if name not in _PUBLIC:
        raise AttributeError(f"module 'rankmill' has no attribute {name!r}")
    return getattr(importlib.import_module(_PUBLIC[name]), name)
