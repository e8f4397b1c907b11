"""Scores rows by column name. This file is copied into each MLflow model, so it imports nothing of rankmill's."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# For each input in the model's order: its categories in the order of their codes, or None for a number.
Inputs = Mapping[str, Sequence[str] | None]


def encode(rows: pa.Table, inputs: Inputs) -> np.ndarray:
    """The float32 matrix that LightGBM sees. A null, or a category that the model does not know, is NaN."""
    if missing := [name for name in inputs if name not in rows.schema.names]:
        raise ValueError(f"the model needs columns that the input lacks: {', '.join(missing)}")
    by_column = np.empty((len(inputs), len(rows)), np.float32)
    for values, (name, categories) in zip(by_column, inputs.items(), strict=True):
        column = rows[name].combine_chunks()
        if categories is not None and pa.types.is_dictionary(column.type):
            column = _codes(column.dictionary, categories).take(column.indices)
        elif categories is not None:
            column = _codes(column, categories)
        try:
            values[:] = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"column {name} must hold numbers: {error}") from None
    matrix = np.empty((len(rows), len(inputs)), np.float32)
    for start in range(0, len(rows), 1024):  # in blocks that fit the processor's cache
        matrix[start : start + 1024] = by_column[:, start : start + 1024].T
    return matrix


def _codes(words: pa.Array, categories: Sequence[str]) -> pa.Array:
    return pc.index_in(words.cast(pa.string()), pa.array(categories, pa.string()))


class Scorer:
    def __init__(self, model_text: str, inputs: Inputs) -> None:
        self.model_text, self.inputs = model_text, inputs

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.model_text)

    def score(self, rows: pa.Table) -> np.ndarray:
        return self.score_matrix(encode(rows, self.inputs))

    def score_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return self.booster.predict(matrix, raw_score=True) if len(matrix) else np.empty(0)
