import lightgbm as lgb
import numpy as np
import pytest

from rankmill.models.forest import Forest


def trained(**params):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3000, 8)).astype(np.float32)
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = (
        random.integers(0, 90, 3000),
        random.integers(0, 3, 3000),
        matrix[:, 2] > 0,
    )
    matrix[:, :5][random.random((3000, 5)) < 0.1] = np.nan
    known = np.nan_to_num(matrix, nan=2)
    target = np.sin(known[:, 0]) + known[:, 1] * known[:, 3] + known[:, 2:].sum(axis=1) + 3 * np.isnan(matrix[:, 4])
    rows = lgb.Dataset(matrix, target, categorical_feature=[0, 1])
    return lgb.train({"verbosity": -1, "min_data_per_group": 5, "min_data_in_leaf": 5} | params, rows, 25), matrix


@pytest.mark.parametrize(
    "params", [{}, {"num_leaves": 2}, {"num_leaves": 64}, {"use_missing": False}, {"min_gain_to_split": 1e9}]
)
def test_scores_are_lightgbms_to_the_bit(params):
    booster, matrix = trained(**params)
    forest, random = Forest.parse(booster.model_to_string()), np.random.default_rng(1)
    edges = np.concatenate([forest.thresholds, np.nextafter(forest.thresholds, np.float32(np.inf))])
    odd = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-35, -1e-35, -1, -0.5, 95, 96, 1e6, 2.5, *edges], np.float32)
    matrix = np.where(random.random(matrix.shape) < 0.3, random.choice(odd, matrix.shape), matrix)
    matrix[:500] = np.where(random.random((500, 8)) < 0.5, random.choice(odd[:13], (500, 8)), matrix[:500])
    for rows in (1, 104, 105, 3000):
        assert np.array_equal(forest.score(matrix[:rows]), booster.predict(matrix[:rows]))


@pytest.mark.parametrize("params", [{"num_leaves": 65}, {"linear_tree": True}, {"zero_as_missing": True}])
def test_other_trees_are_left_to_lightgbm(params):
    assert Forest.parse(trained(**params)[0].model_to_string()) is None
