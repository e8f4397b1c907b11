"""The [promotion] table: when a new model replaces the champion."""

from typing import Literal

from pydantic import Field

from rankmill.config.base import Section


class PromotionSettings(Section):
    policy: Literal["auto", "review"] = "auto"
    holdout: float = Field(0.1, gt=0, lt=1)  # the share of sessions kept out of all training, to compare models on
    min_lists: int = Field(20, ge=0)  # with fewer held-out lists that have a positive, the champion stays
    confidence: float = Field(0.9, ge=0.5, le=1)  # a model that is this surely worse than the champion is rejected
    max_ndcg_drop: float = Field(0.05, ge=0, le=1)  # a fall by more than this share rejects, however unsure
    max_order_value_drop: float = Field(0.02, ge=0, le=1)  # a clear fall by more than this share rejects
