"""Models that rank by a formula of one's choosing, registered like any other."""

import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm as lgb
import numpy as np

from rankmill.models.ranker import Card, Ranker
from rankmill.registry import Registry, Version


def card_of(features, categories=None, **more):
    return Card(
        **{
            "inputs": {name: (categories or {}).get(name) for name in features},
            "definitions": {name: feature.to_json() for name, feature in features.items()},
            "fingerprints": {name: feature.fingerprint for name, feature in features.items()},
            "curve": {},
            "holdout": 0.1,
            "grading": {"gains": [0, 1, 2, 4]},
            "upstream_versions": [],
        }
        | more
    )


def trees_for(matrix, scores):
    params = {"verbosity": -1, "learning_rate": 1, "num_leaves": 64, "min_data_in_leaf": 1, "min_data_in_bin": 1}
    return {"trees": lgb.train(params, lgb.Dataset(matrix, scores), 2).model_to_string().encode()}


def register_by(project, name, values, sign=1, *, status="rejected"):
    """A version with the champion's features that ranks by one of them, over about these values."""
    registry = Registry(project)
    champion = registry.champion()
    card = registry.load(champion, Ranker.load).card
    matrix = np.zeros((len(values), len(card.inputs)), np.float32)
    matrix[:, list(card.inputs).index(name)] = values
    ranker = Ranker(card, trees_for(matrix, sign * np.linspace(-2, 2, len(values))))
    version = Version(0, "daily", champion.cutoff, 2, None, None, champion.number, uuid.uuid4().hex, status, "By hand.")
    with TemporaryDirectory() as folder:
        (artifacts := Path(folder, "artifacts")).mkdir()
        ranker.save(Path(folder)).rename(artifacts / "model")
        return registry.register(version, artifacts, {}, {}).number
