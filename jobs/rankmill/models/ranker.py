"""A trained model with all that is needed to feed it: what is stored in MLflow, and read back."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rankmill.errors import StoreError
from rankmill.features import Feature
from rankmill.features.engine.node import Node
from rankmill.models.scorer import Scorer
from rankmill.ranking.propensity import Curve

MODEL_FORMAT = 1
_FILES = {"card": "card.json", "trees": "trees.txt"}


class Card(BaseModel):
    """What a model was trained with. An append takes its parent's card whole."""

    format: int = MODEL_FORMAT
    inputs: dict[str, list[str] | None]  # in the model's order: each feature's categories, or None for a number
    definitions: dict[str, dict[str, Any]]
    fingerprints: dict[str, str]
    curve: dict[str, Any]
    holdout: float
    grading: dict[str, Any]  # the `[labels]` settings
    upstream_versions: list[str]  # seen in training, the current one last
    profile: dict[str, Any] = {}  # the training data's distributions, which drift is measured from

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {name: Node.from_json(definition) for name, definition in self.definitions.items()}

    @cached_property
    def propensity(self) -> Curve:
        return Curve.from_json(self.curve)

    @property
    def categorical(self) -> list[int]:
        return [column for column, categories in enumerate(self.inputs.values()) if categories is not None]


@dataclass(frozen=True)
class Ranker:
    card: Card
    model_text: str

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model_text, self.card.inputs)

    def save(self, folder: Path) -> Path:
        """Writes an MLflow model that loads without rankmill or pickle, and returns its folder."""
        import mlflow.pyfunc

        here = Path(__file__).parent
        wrapper, scorer = ((here / name).read_text(encoding="utf-8") for name in ("pyfunc.py", "scorer.py"))
        contents = {
            "ranking_model.py": wrapper.replace("from rankmill.models.scorer import Scorer\n", scorer),
            _FILES["card"]: self.card.model_dump_json(indent=1),
            _FILES["trees"]: self.model_text,
        }
        for name, content in contents.items():
            (folder / name).write_text(content, encoding="utf-8")
        mlflow.pyfunc.save_model(
            str(folder / "model"),
            python_model=str(folder / "ranking_model.py"),
            artifacts={key: str(folder / name) for key, name in _FILES.items()},
            pip_requirements=[f"{name}=={version(name)}" for name in ("lightgbm", "numpy", "pandas", "pyarrow")],
            metadata={"features": list(self.card.inputs), "rankmill_format": MODEL_FORMAT},
        )
        return folder / "model"

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        card_text, model_text = ((folder / "artifacts" / name).read_text(encoding="utf-8") for name in _FILES.values())
        card = Card.model_validate_json(card_text)
        if card.format > MODEL_FORMAT:
            raise StoreError(f"the model has format {card.format}, and this rankmill reads {MODEL_FORMAT}; upgrade it")
        return cls(card, model_text)
