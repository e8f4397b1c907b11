"""The `[serving]` and `[diversity]` tables: how the reranker answers."""

from typing import Annotated, Literal

from pydantic import Field

from rankmill.config.base import Section, Span, duration
from rankmill.config.logs import Name

Share = Annotated[float, Field(ge=0, le=1)]
MOST_CANDIDATES = 5_000  # in a request


class ServingSettings(Section):
    max_candidates: int = Field(200, ge=1, le=MOST_CANDIDATES)  # the model scores this many; the rest follow them
    min_candidates: int = Field(50, ge=0)  # a shorter list is served as usual, and counted
    shown: int | None = Field(None, ge=1)  # how many items users see, unless a request says; default: all
    max_snapshot_age: Span = duration("2d")
    poll: Span = duration("2s")
    rules: str = "rules.toml"
    shadow: str | int | None = None  # a version, an alias, or "challenger"
    shuffle: Share = 0
    log_to: str = "served"
    log_every: Span = duration("60s")
    train: bool = True  # whether runs read the served exposures
    feature_sample: Share = 0.01
    parity_tolerance: Share = 0.01


class DiversitySettings(Section):
    by: tuple[Name, ...] = ()  # item attributes: categories, tags or vectors. With none, lists are in order of score
    method: Literal["mmr", "dpp"] = "mmr"
    relevance: Share = 0.7  # λ
    relevance_by_type: dict[str, Share] = {}  # by the request's `query_type`
    depth: int = Field(30, ge=1, le=1000)  # the places that are filled this way
    # For reports.
    category: Name = "category"
    brand: Name = "brand"
    intervention: tuple[Share, Share] = (0.05, 0.5)
