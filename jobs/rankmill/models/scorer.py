"""Scores rows by column name. This file is copied into each MLflow model, so it imports nothing of rankmill's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# For each input in the model's order: its categories in the order of their codes, or None for a number.
Inputs = Mapping[str, Sequence[str] | None]

_BATCH_PAIRS = 1 << 17  # of rows within lists, that a network is given at once


def encode(rows: pa.Table, inputs: Inputs) -> np.ndarray:
    """The float32 matrix that a model sees. A null, or a category that the model does not know, is NaN."""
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


def lists_in(rows: pa.Table) -> np.ndarray:
    """A number for each row's list. Rows with no `list_id` column are one list."""
    if "list_id" not in rows.schema.names:
        return np.zeros(len(rows), np.int64)
    ids = rows["list_id"].cast(pa.string()).combine_chunks()
    return ids.dictionary_encode(null_encoding="encode").indices.to_numpy()


class TreeScorer:
    def __init__(self, model_text: str) -> None:
        import lightgbm

        self.booster: Any = lightgbm.Booster(model_str=model_text)

    def score(self, matrix: np.ndarray, lists: np.ndarray | None = None) -> np.ndarray:
        return self.booster.predict(matrix, raw_score=True) if len(matrix) else np.empty(0)


class NetworkScorer:
    def __init__(self, onnx: bytes) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a list is too little work to share
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])

    def score(self, matrix: np.ndarray, lists: np.ndarray | None = None) -> np.ndarray:
        """`lists` numbers each row's list; without it they are one. Lists of a length go together, with no padding."""
        if lists is None:
            return self._run(matrix[None])[0].astype(np.float64) if len(matrix) else np.empty(0)
        scores, sizes = np.empty(len(matrix)), np.bincount(lists)[lists]
        order = np.lexsort((lists, sizes))
        for size, start, count in zip(*np.unique(sizes[order], return_index=True, return_counts=True), strict=True):
            alike, step = order[start : start + count].reshape(-1, size), max(_BATCH_PAIRS // size**2, 1)
            for first in range(0, len(alike), step):
                scores[alike[first : first + step]] = self._run(matrix[alike[first : first + step]])
        return scores

    def _run(self, lists: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"features": np.ascontiguousarray(lists, np.float32)})[0]
