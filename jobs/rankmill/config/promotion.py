"""The [promotion] and [canary] tables: when a new model replaces the champion."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rankmill.config.base import Section, Span, duration


class PromotionSettings(Section):
    policy: Literal["auto", "review", "canary"] = "auto"
    holdout: float = Field(0.1, gt=0, lt=1)  # the share of sessions kept out of all training, to compare models on
    min_lists: int = Field(20, ge=0)  # with fewer held-out lists that have a positive, the champion stays
    confidence: float = Field(0.9, ge=0.5, le=1)  # a model that is this surely worse than the champion is rejected
    max_ndcg_drop: float = Field(0.05, ge=0, le=1)  # a fall by more than this share rejects, however unsure
    max_order_value_drop: float = Field(0.02, ge=0, le=1)  # a clear fall by more than this share rejects


class CanarySettings(Section):
    shares: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field((0.01, 0.1, 0.5), min_length=1)  # then all users
    min_stage: Span = duration("6h")
    min_users: int = Field(200, ge=1)  # in each arm, before a stage can end well
    max_duration: Span = duration("7d")
    margin: float = Field(0.02, ge=0, lt=1)  # promoted once no measure can be worse by more than this share
    false_alarms: float = Field(0.05, gt=0, le=0.5)  # the chance of a rollback for a model as good as the champion
    unproven: Literal["reject", "promote"] = "reject"  # when time runs out with no harm seen

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if any(earlier >= later for earlier, later in pairwise(self.shares)):
            raise ValueError("shares must rise, like [0.01, 0.1, 0.5]")
        if self.max_duration < self.min_stage * len(self.shares):
            raise ValueError(f"max_duration must hold min_stage for each of the {len(self.shares)} shares")
        return self
