"""Fits a few trees to another model's scores."""

from collections.abc import Sequence

import lightgbm as lgb
import numpy as np

from rankmill import grouping
from rankmill.config.model import ModelSettings
from rankmill.models.lambdamart import fitted_from
from rankmill.models.lambdamart_params import student_params
from rankmill.models.lambdamart_text import without_host_details
from rankmill.models.lambdamart_trainers import dataset
from rankmill.models.ranker import Fitted
from rankmill.ranking.lists import Lists


def distill(
    lists: Lists,
    teacher_scores: np.ndarray,
    *,
    names: Sequence[str],
    categorical: Sequence[int],
    settings: ModelSettings,
) -> Fitted:
    """Least squares on scores less their list's mean, since no shift of a whole list changes its order.

    The teacher has already corrected for position, so neither labels nor propensities play a part.
    """
    owners, params = grouping.owners_of(lists.sizes), student_params(settings, names, categorical)
    hessians = np.ones(len(owners), np.float32)

    def loss(scores: np.ndarray, _: lgb.Dataset) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - teacher_scores
        return errors - (np.add.reduceat(errors, lists.offsets[:-1]) / lists.sizes)[owners], hessians

    rows = dataset(lists.features, lists, categorical, params)
    booster = lgb.train(params | {"objective": loss}, rows, settings.student_trees)
    return fitted_from(without_host_details(booster.model_to_string()), names)
