"""Search and recommendation logs in, debiased and gated ranking models out."""

import os

# Set before any of these libraries is imported; a user's own setting wins.
for _name, _value in {
    # LightGBM's threads wait by spinning, which makes it ten times slower whenever it shares a core.
    "GOMP_SPINCOUNT": "3000",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}.items():
    os.environ.setdefault(_name, _value)
