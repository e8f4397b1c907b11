"""A trained model with all that is needed to feed it: what is stored in MLflow, and read back."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rankmill.errors import StoreError
from rankmill.features import Feature, list_share
from rankmill.features.engine.node import Node
from rankmill.models.forest import Forest
from rankmill.models.scorer import NetworkScorer, TreeScorer, encode, lists_in
from rankmill.ranking.propensity import Curve

MODEL_FORMAT = 2  # the highest that can be read. Trees are stored in format 1, and networks in format 2
_FILES = {"card": "card.json", "trees": "trees.txt", "network": "network.onnx", "weights": "weights.npz"}

Parts = Mapping[str, bytes]  # "trees", or "network" and "weights"


class Card(BaseModel):
    """What a model was trained with. An append takes its parent's card whole."""

    format: int = 1
    inputs: dict[str, list[str] | None]  # in the model's order: each feature's categories, or None for a number
    definitions: dict[str, dict[str, Any]]
    fingerprints: dict[str, str]
    curve: dict[str, Any]
    holdout: float
    grading: dict[str, Any]  # the `[labels]` settings
    upstream_versions: list[str]  # seen in training, the current one last
    profile: dict[str, Any] = {}  # the training data's distributions, which drift is measured from
    network: dict[str, Any] | None = None  # a neural model's kind and shape

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {name: Node.from_json(definition) for name, definition in self.definitions.items()}

    @cached_property
    def propensity(self) -> Curve:
        return Curve.from_json(self.curve)

    def for_student(self) -> "Card":
        """Trees see each row alone. So a network's student is also told each category's share of the list."""
        shared = [name for name, words in self.inputs.items() if words is not None and self.network]
        shares = {f"{name}_share_of_list": list_share(self.features[name]) for name in shared}
        added = {name: share for name, share in shares.items() if share not in self.features.values()}
        return Card(
            **self.model_dump(exclude={"inputs", "definitions", "fingerprints", "network"}),
            inputs=self.inputs | dict.fromkeys(added),
            definitions=self.definitions | {name: share.to_json() for name, share in added.items()},
            fingerprints=self.fingerprints | {name: share.fingerprint for name, share in added.items()},
        )

    @property
    def kind(self) -> str:
        return self.network["kind"] if self.network else "lambdamart"

    @property
    def categorical(self) -> list[int]:
        return [column for column, categories in enumerate(self.inputs.values()) if categories is not None]


@dataclass(frozen=True)
class Fitted:
    """What training gives, for any kind of model. Its steps are trees or epochs."""

    parts: Parts
    trees: int
    importance: dict[str, float]  # each feature's split gain, or how far a network's scores move without it
    learning_curve: dict[int, float]  # by step: propensity-weighted NDCG@10 on the validation lists, before the refit
    validation_score: float | None  # that NDCG where training stopped; None with too few validation lists

    @property
    def model_text(self) -> str:
        return self.parts["trees"].decode()


@dataclass(frozen=True)
class Ranker:
    card: Card
    parts: Parts

    @property
    def model_text(self) -> str:
        return self.parts["trees"].decode()

    @cached_property
    def scorer(self) -> Forest | TreeScorer | NetworkScorer:
        if self.card.network:
            return NetworkScorer(self.parts["network"])
        return Forest.parse(self.model_text) or TreeScorer(self.model_text)

    def score(self, rows: pa.Table) -> np.ndarray:
        return self.scorer.score(encode(rows, self.card.inputs), lists_in(rows) if self.card.network else None)

    def save(self, folder: Path) -> Path:
        """Writes an MLflow model that loads without rankmill, PyTorch or pickle, and returns its folder."""
        import mlflow.pyfunc

        here = Path(__file__).parent
        wrapper, scorer = ((here / name).read_text(encoding="utf-8") for name in ("pyfunc.py", "scorer.py"))
        code = re.sub(r"from rankmill\.models\.scorer import .*\n", lambda _: scorer, wrapper)
        (folder / "ranking_model.py").write_text(code, encoding="utf-8")
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in self.parts.items()}
        card = self.card.model_copy(update={"format": 2 if self.card.network else 1})
        written = json.dumps(card.model_dump(mode="json") | {"checksums": checksums}, indent=1, ensure_ascii=False)
        stored = {"card": written.encode(), **self.parts}
        for name, content in stored.items():
            (folder / _FILES[name]).write_bytes(content)
        libraries = ("onnxruntime" if card.network else "lightgbm", "numpy", "pandas", "pyarrow")
        mlflow.pyfunc.save_model(
            str(folder / "model"),
            python_model=str(folder / "ranking_model.py"),
            artifacts={name: str(folder / _FILES[name]) for name in stored},
            pip_requirements=[f"{name}=={version(name)}" for name in libraries],
            metadata={"features": list(card.inputs), "rankmill_format": card.format},
        )
        return folder / "model"

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        """Only a whole model that scores is given."""
        written = json.loads((folder / "artifacts" / _FILES["card"]).read_bytes())
        card = Card.model_validate(written)
        if card.format > MODEL_FORMAT:
            raise StoreError(f"the model has format {card.format}, and this rankmill reads {MODEL_FORMAT}; upgrade it")
        names = ("network", "weights") if card.network else ("trees",)
        ranker = cls(card, {name: (folder / "artifacts" / _FILES[name]).read_bytes() for name in names})
        for name, checksum in written.get("checksums", {}).items():
            if hashlib.sha256(ranker.parts[name]).hexdigest() != checksum:
                raise StoreError(f"{_FILES[name]} is not as it was registered")
        if not np.isfinite(ranker.scorer.score(np.zeros((2, len(card.inputs)), np.float32))).all():
            raise StoreError("its scores are not numbers")
        return ranker
