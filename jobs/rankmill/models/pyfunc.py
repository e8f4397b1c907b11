"""The MLflow model's code. When a model is saved, the import of the scorer is replaced by the scorer's source."""

import json
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa

from rankmill.models.scorer import Scorer


class RankingModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        card = json.loads(Path(context.artifacts["card"]).read_text(encoding="utf-8"))
        self.scorer = Scorer(Path(context.artifacts["trees"]).read_text(encoding="utf-8"), card["inputs"])

    # There is no signature, since MLflow would then refuse a whole number in a float column.
    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> Any:
        """A score per row; higher ranks first. Columns are found by name, and others are ignored."""
        rows = pd.DataFrame(model_input)
        named = {name: pa.array(rows[name], from_pandas=True) for name in self.scorer.inputs if name in rows}
        return self.scorer.score(pa.table(named))


mlflow.models.set_model(RankingModel())
