"""What authors of features use: `from rankmill import features as f`. See docs/features.md."""

from rankmill.features.engine.feature import Feature, logged
from rankmill.features.engine.sources import events, examinations, exposures
from rankmill.features.kinds.attributes import age, item, last, time_since_last, user
from rankmill.features.kinds.distributions import entropy, quantile
from rankmill.features.kinds.lists import (
    list_entropy,
    list_length,
    list_mean,
    list_median_diff,
    list_percentile,
    list_share,
    list_variance,
    list_zscore,
    upstream,
)
from rankmill.features.kinds.similarity import cosine, list_similarity
from rankmill.features.kinds.text import bm25, length, query_length, words
from rankmill.features.kinds.transforms import (
    bucket,
    category,
    cross,
    day_of_week,
    fill,
    hour_of_day,
    log,
    maximum,
    minimum,
    present,
    same,
)
from rankmill.features.kinds.windows import count, mean, rate, standardize, sum, target_encode

__all__ = [
    "Feature",
    "age",
    "bm25",
    "bucket",
    "category",
    "cosine",
    "count",
    "cross",
    "day_of_week",
    "entropy",
    "events",
    "examinations",
    "exposures",
    "fill",
    "hour_of_day",
    "item",
    "last",
    "length",
    "list_entropy",
    "list_length",
    "list_mean",
    "list_median_diff",
    "list_percentile",
    "list_share",
    "list_similarity",
    "list_variance",
    "list_zscore",
    "log",
    "logged",
    "maximum",
    "mean",
    "minimum",
    "present",
    "quantile",
    "query_length",
    "rate",
    "same",
    "standardize",
    "sum",
    "target_encode",
    "time_since_last",
    "upstream",
    "user",
    "words",
]
