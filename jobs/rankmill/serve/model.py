"""A registered model, ready to score requests from a snapshot."""

import math

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns
from rankmill.features.engine.feature import Field
from rankmill.hashing import digest
from rankmill.models.ranker import Ranker
from rankmill.serve.frames import Candidates, Ranked
from rankmill.serve.lookups import Lookups

_MAY_BE_ABSENT = {"user_id", "query", "request_id"}


class _Codes:
    """A model's code for each category that it knows."""

    def __init__(self, words: list[str]) -> None:
        self.key, self._codes = digest(words), {word: float(code) for code, word in enumerate(words)}

    def of(self, values: pa.Array) -> np.ndarray:
        return np.array([self._codes.get(word, np.nan) for word in values.to_pylist()])


class Model:
    def __init__(self, version: int, ranker: Ranker, lookups: Lookups) -> None:
        self.version, self.ranker, features = version, ranker, ranker.card.features
        self.plan = lookups.plan(features)
        inputs = ranker.card.inputs
        self._numbers = [features[name] for name, words in inputs.items() if words is None]
        self._categories = [
            (column, features[name], _Codes(words))
            for column, (name, words) in enumerate(inputs.items())
            if words is not None
        ]
        read = {node.name for feature in features.values() for node in feature.row_walk() if isinstance(node, Field)}
        self.logged = sorted(read - _MAY_BE_ABSENT)

    def matrix(self, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
        frame = Ranked(candidates, rows, self.plan)
        try:
            found = frame.all_numbers(self._numbers)
            for column, feature, codes in self._categories:
                found.insert(column, columns.mapped(frame.text(feature), codes.key, codes.of, np.nan))
        finally:
            frame.close()
        return _as_matrix(np.concatenate(found), len(found))

    def score(self, matrix: np.ndarray) -> np.ndarray:
        scores = self.ranker.scorer.score(matrix)
        if not math.isfinite(scores.sum()):
            raise ArithmeticError("the model gave a score that is not a number")
        return scores


@njit(cache=True)
def _as_matrix(by_column: np.ndarray, width: int) -> np.ndarray:
    matrix = np.empty((len(by_column) // width, width), np.float32)
    for row in range(len(matrix)):
        for column in range(width):
            matrix[row, column] = by_column[column * len(matrix) + row]
    return matrix
