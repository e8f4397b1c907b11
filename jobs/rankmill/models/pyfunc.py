"""The MLflow model's code. When a model is saved, the import of the scorer is replaced by the scorer's source."""

import json
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa

from rankmill.models.scorer import NetworkScorer, TreeScorer, encode, lists_in


class RankingModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        stored = {name: Path(path).read_bytes() for name, path in context.artifacts.items()}
        self.inputs, self.listwise = json.loads(stored["card"])["inputs"], "network" in stored
        self.scorer = NetworkScorer(stored["network"]) if self.listwise else TreeScorer(stored["trees"].decode())

    # There is no signature, since MLflow would then refuse a whole number in a float column.
    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> Any:
        """A score per row; higher ranks first. Columns are found by name, and others are ignored.

        A neural model scores each row within its `list_id`, or all rows as one list where there is no such column.
        """
        frame = pd.DataFrame(model_input)
        names = [*self.inputs, *["list_id"] * self.listwise]
        rows = pa.table({name: pa.array(frame[name], from_pandas=True) for name in names if name in frame})
        return self.scorer.score(encode(rows, self.inputs), lists_in(rows))


mlflow.models.set_model(RankingModel())
