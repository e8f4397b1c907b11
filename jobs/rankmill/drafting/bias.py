"""What a sample of labelled lists says about position bias."""

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, tables
from rankmill.config.debias import DebiasSettings
from rankmill.ranking.propensity import ClickCounts, Curve, estimate_propensity

# Better items are placed higher, so the click rate falls faster than attention does.
_SHARE_DUE_TO_POSITION = 0.7


def sample_curve(shown: pa.Table, settings: DebiasSettings) -> Curve:
    """One curve for all segments."""
    pairs, _ = grouping.dense_ids(tables.optional_text(shown, "query").codes, columns.text(shown["item_id"]).codes)
    position, randomized = columns.filled(shown["position"], 1), tables.flag(shown, "randomized", False)
    cells, first = grouping.dense_ids(pairs, position, randomized.astype(np.int32))
    rows, clicked = (np.bincount(cells, n).astype(np.int32) for n in (None, columns.filled(shown["label"], 0) > 0))
    counts = ClickCounts(pairs[first], np.full(len(first), -1), position[first], randomized[first], rows, clicked)
    return estimate_propensity(counts, settings)


def steepness(shown: pa.Table, curve: Curve) -> float:
    """The power of the position that attention falls by: from the curve, or else from the click rates."""
    positions, places, rows = np.unique(columns.filled(shown["position"], 1), return_inverse=True, return_counts=True)
    clicks = np.bincount(places, columns.filled(shown["label"], 0) > 0)
    if np.count_nonzero(clicks) < 2:
        return 0
    if curve.identified:
        chances, share = curve.lookup(("",), np.full(len(positions), -1), positions), 1.0
    else:
        chances, share = np.maximum(clicks, 0.5) / rows, _SHARE_DUE_TO_POSITION
    slope = np.polyfit(np.log(positions), np.log(chances), 1, w=np.sqrt(clicks))[0]
    return float(np.clip(-slope * share, 0, 2))
