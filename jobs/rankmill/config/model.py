"""The `[model]` and `[neural]` tables of rankmill.toml."""

from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, model_validator

from rankmill.config.base import Section

Objective = Literal["ipw", "offset", "position", "position_feature", "none"]
ModelKind = Literal["lambdamart", "mlp", "cross", "transformer", "cascade"]
Loss = Literal["pointwise", "ranknet", "lambdarank", "listnet", "listmle", "approxndcg"]
LearningRate = Annotated[float, Field(gt=0, le=1)]


class ModelSettings(Section):
    name: str = Field("rankmill", min_length=1)  # the registered model's name in MLflow
    kind: ModelKind = "lambdamart"
    objective: Objective = "ipw"
    trees: int = Field(200, ge=1)
    leaves: int = Field(31, ge=2, le=131_072)
    learning_rate: LearningRate = 0.08
    patience: int = Field(30, ge=0)  # trees scoring below the best on validation before stopping; 0 never stops
    seed: int = Field(0, ge=0, lt=2**31)
    monotone: dict[str, Literal[-1, 1]] = Field(default_factory=dict)
    params: dict[str, Any] = Field(default_factory=dict)  # LightGBM's own, checked by models.lambdamart.check_settings
    workers: int = Field(1, ge=1)  # data-parallel Spark workers
    append_trees: int = Field(24, ge=1)
    append_learning_rate: LearningRate = 0.05
    tree_budget: int = Field(500, ge=2)  # the most trees that a daily model and its appends may hold together
    student_trees: int = Field(40, ge=1)  # of `rankmill distill`

    @model_validator(mode="after")
    def _budget_leaves_room_to_append(self) -> Self:
        if self.tree_budget < self.trees + self.append_trees:
            raise ValueError(
                f"tree_budget ({self.tree_budget}) must hold trees ({self.trees}) and one append "
                f"({self.append_trees}); raise it to at least {self.trees + self.append_trees}"
            )
        return self


class NeuralSettings(Section):
    loss: Loss = "listnet"
    temperature: float = Field(1, gt=0)  # of approxndcg
    width: int = Field(32, ge=2, le=4096)  # of a Transformer; an MLP has twice that
    layers: int = Field(2, ge=1, le=24)
    heads: int = Field(4, ge=1)
    keep: int = Field(50, ge=1)  # the candidates that a cascade's light model passes on
    epochs: int = Field(20, ge=1)
    patience: int = Field(3, ge=0)  # epochs without a better validation score before stopping; 0 never stops
    batch_rows: int = Field(4096, ge=1)
    learning_rate: LearningRate = 0.003
    weight_decay: float = Field(0.1, ge=0)
    append_learning_rate: LearningRate = 0.0001
    device: str = "auto"  # or one of PyTorch's, such as "cpu" or "cuda:1"
    memory: ByteSize = Field(default="2GB", gt=0)  # type: ignore[assignment]

    def shape(self, kind: str, *, corrected: bool) -> dict[str, Any]:
        """What a model's card keeps, so that its network can be built again and trained further."""
        own = self.model_dump(include={"width", "layers", "heads", "keep", "loss", "temperature"})
        return own | {"kind": kind, "corrected": corrected}

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
