"""A LightGBM booster over lists binned once, for each way of handling position."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import lightgbm as lgb
import numba
import numpy as np

from rankmill.config.model import Objective
from rankmill.errors import ConfigError
from rankmill.models.lambdamart_text import at_top_position, without_host_details
from rankmill.ranking import metrics, objectives
from rankmill.ranking.lists import Lists

_CHUNK = 1 << 16


class Trainer:
    """Grows trees on the lists before `valid_from`, until `release_validation` adds the rest.

    Validation rows sit in the one dataset with no gradient, so LightGBM keeps their scores up to date for free.
    """

    def __init__(
        self,
        lists: Lists,
        valid_from: int,
        categorical: Sequence[int],
        gains: np.ndarray,
        objective: Objective,
        params: dict[str, Any],
    ) -> None:
        self.lists, self.gains, self.objective = lists, gains, objective
        self.training, self.validation = lists.slice(0, valid_from), lists.slice(valid_from, len(lists))
        self.categorical = list(categorical)
        self.booster = self._start(params)
        self.booster.train_set.label = None  # a copy of what LightGBM already holds
        _release_freed_memory()

    def grow(self, trees: int) -> int:
        """Try for so many more trees, and return the total. A try that finds no split worth making adds none."""
        for _ in range(trees):
            self._update()
        return self.booster.num_trees()

    def roll_back(self, trees: int) -> int:
        for _ in range(self.booster.num_trees() - trees):
            self.booster.rollback_one_iter()
        return self.booster.num_trees()

    def release_validation(self) -> None:
        self.training = self.lists

    def validation_scores(self) -> np.ndarray:
        return _current_scores(self.booster.eval_train)[len(self.training.labels) :]

    def model_text(self, trees: int) -> str:
        return without_host_details(self.booster.model_to_string(num_iteration=trees))

    def _start(self, params: dict[str, Any]) -> lgb.Booster:
        return lgb.Booster(params, self._dataset(self.lists.features, self.lists, params))

    def _dataset(self, features: Any, lists: Lists, params: dict[str, Any], **fields: Any) -> lgb.Dataset:
        return dataset(features, lists, self.categorical, params, **fields)

    def _update(self) -> None:
        self.booster.update(
            fobj=lambda scores, _: gradients_in_place(
                scores, self.objective, self.training, self.gains, self.booster.params
            )
        )


class PositionBiasTrainer(Trainer):
    """LightGBM's own lambdarank, which learns one score offset for each position."""

    MAX_ROWS = 10_000  # LightGBM's limit for a list

    def release_validation(self) -> None:
        super().release_validation()
        self.booster.train_set.set_field("weight", self._row_weights())

    def _start(self, params: dict[str, Any]) -> lgb.Booster:
        if self.lists.sizes.max() > self.MAX_ROWS:
            raise ConfigError(
                f'model.objective = "position" takes lists of up to {self.MAX_ROWS:,} rows, and one has '
                f'{self.lists.sizes.max():,}; "ipw" and "offset" have no limit'
            )
        params = params | {"objective": "lambdarank", "label_gain": self.gains.tolist()}
        fields = {"group": self.lists.sizes, "weight": self._row_weights(), "position": self.lists.positions}
        return lgb.Booster(params, self._dataset(self.lists.features, self.lists, params, **fields))

    def _update(self) -> None:
        self.booster.update()

    def _row_weights(self) -> np.ndarray:
        # lambdarank divides each list by its ideal DCG, which would make a lone order weigh the same as a lone click.
        weights = np.nan_to_num(metrics.ideal_dcg(self.lists.labels, sizes=self.lists.sizes, gains=self.gains))
        weights[len(self.training) :] = 0
        return np.repeat(weights.astype(np.float32), self.lists.sizes)


class PositionFeatureTrainer(Trainer):
    """Position is a last feature while training, and is fixed at the top in validation and in the saved model."""

    def validation_scores(self) -> np.ndarray:
        # A worker may hold no validation list.
        return _current_scores(self.booster.eval_valid) if len(self.validation) else np.empty(0)

    def model_text(self, trees: int) -> str:
        return at_top_position(super().model_text(trees))

    def _start(self, params: dict[str, Any]) -> lgb.Booster:
        neutral = {"monotone_constraints": 0, "feature_contri": 1, "max_bin_by_feature": params.get("max_bin", 255)}
        params = params | {name: [*params[name], value] for name, value in neutral.items() if name in params}
        logged = self._dataset(_WithPosition(self.lists.features, self.lists.positions), self.lists, params)
        booster = lgb.Booster(params, logged)
        if len(self.validation):
            at_top = _WithPosition(self.validation.features, np.ones_like(self.validation.positions))
            booster.add_valid(self._dataset(at_top, self.validation, params, reference=logged), "validation")
        return booster


class _WithPosition(lgb.Sequence):
    """The matrix with one more column, read in batches so that it is never copied whole."""

    def __init__(self, features: np.ndarray, positions: np.ndarray) -> None:
        self.features, self.positions = features, positions

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.concatenate((self.features[rows], self.positions[rows, None]), axis=-1, dtype=np.float64)

    def __len__(self) -> int:
        return len(self.positions)


TRAINERS = {"position": PositionBiasTrainer, "position_feature": PositionFeatureTrainer}


def dataset(
    features: Any, lists: Lists, categorical: Sequence[int], params: dict[str, Any], **fields: Any
) -> lgb.Dataset:
    """Columns keep LightGBM's neutral names, since it refuses many characters that a feature's name may hold."""
    columns = [int(column) for column in categorical]
    return lgb.Dataset(features, lists.labels, categorical_feature=columns, params=params, **fields)


def gradients_in_place(
    scores: np.ndarray, objective: Objective, lists: Lists, gains: np.ndarray, params: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Gradients and hessians for `lists`, which are the first rows, and zeros for the rest.

    The two float32 arrays take over the memory of the float64 `scores`, a copy that LightGBM refills for each tree.
    """
    gradients, hessians = scores.view(np.float32).reshape(2, -1)
    for start in range(0, len(scores), _CHUNK):
        gradients[start : start + _CHUNK] = scores[start : start + _CHUNK].astype(np.float32)
    rows = len(lists.labels)
    threads = int(params["num_threads"]) if int(params.get("num_threads", 0)) > 0 else numba.config.NUMBA_NUM_THREADS
    objectives.gradients(objective, gradients[:rows], hessians[:rows], lists, gains, threads)
    gradients[rows:] = hessians[rows:] = 0
    return gradients, hessians


def _release_freed_memory() -> None:
    """glibc keeps what binning has freed, about 6 bytes a row, unless it is asked to give it back."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _current_scores(evaluate: Any) -> np.ndarray:
    """A booster shows its running scores only to a metric."""
    seen = []

    def remember(scores: np.ndarray, _: lgb.Dataset) -> list[Any]:
        seen.append(scores)
        return []

    evaluate(remember)
    return seen[0]
