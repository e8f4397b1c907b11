"""The measures that the `feature_health` suite is run on: a row for each feature in each hour and day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns, tables
from rankmill.features import Feature
from rankmill.features.engine.feature import Now
from rankmill.features.engine.lookup import Lookup
from rankmill.features.kinds.transforms import Calendar
from rankmill.quality.gates import Summary
from rankmill.quality.history import least_share
from rankmill.quality.leaks import label_agreement
from rankmill.quality.periods import WHOLE_DAY, Periods, Stretch, with_days
from rankmill.quality.profile import Profile, Shape, numbers, shape_of
from rankmill.quality.samples import Sample
from rankmill.times import NEVER

_CHANCE_DISTANCE = 2.5  # times 1 / √n: rarely reached by chance, even when a session's lists are alike
_SURPRISE = 28  # −log of the chance that so many draws are all the commonest value


@dataclass(frozen=True)
class FeatureHealth:
    periods: Periods
    features: Mapping[str, Feature]
    sample: Sample

    def profile(self, left_out: Sequence[Stretch], new_normal: int) -> Profile:
        shapes = {name: self._shape(name, [*left_out, (0, new_normal)]) for name in self.features}
        return Profile(until=self.periods.end, left_out=list(left_out), upstream_version=self._version, shapes=shapes)

    def summary(self, champion: Profile, new_normal: int) -> Summary:
        """Against the champion's training data, or where that has no such feature, the window's earlier part."""
        periods, rows = self.periods, []
        fresh = periods.starts >= periods.fresh_from
        unvouched = periods.touching([(champion.until, NEVER), *champion.left_out])
        # A day that straddles the change would be unlike both sides of it.
        comparable = ~periods.touching([(0, new_normal)])
        for name, feature in self.features.items():
            shape = champion.shapes.get(name)
            usable = champion.until > new_normal and (
                champion.upstream_version == self._version or not feature.depends_on_scale_of("upstream_score")
            )
            if shape and usable and shape.fingerprint == feature.fingerprint:
                judged = fresh | unvouched
            else:
                shape, judged = self._shape(name, [(0, new_normal), (periods.fresh_from, NEVER)]), fresh
            rows.append(self._rows(name, shape, periods.listed(judged), comparable))
        table = pa.concat_tables(rows).combine_chunks()
        table = table.sort_by([("period", "ascending"), ("end", "descending")])
        return Summary(table, lambda name, row: _evidence(name, table.slice(row, 1).to_pylist()[0]))

    @cached_property
    def _version(self) -> str | None:
        """The upstream version that started last."""
        seen = dict.fromkeys(self.sample.picks["list_upstream_version"].cast(pa.string()).drop_null().to_pylist())
        return next(reversed(seen), None)

    def _draws(self, name: str) -> tuple[pa.ChunkedArray, np.ndarray]:
        picks = self.sample.picks.select([name, "list_ts", "list_upstream_version"])
        if self._version and self.features[name].depends_on_scale_of("upstream_score"):
            versions = columns.text(picks["list_upstream_version"])
            picks = picks.filter(versions.codes == versions.values.index(self._version).as_py())
        return picks[name], columns.micros(picks["list_ts"])

    def _shape(self, name: str, without: Sequence[Stretch]) -> Shape:
        column, times = self._draws(name)
        keep = np.ones(len(times), np.bool_)
        for start, end in without:
            keep &= (times < start) | (end <= times)
        return shape_of(self.features[name].fingerprint, column.filter(keep))

    def _rows(self, name: str, shape: Shape, at: tuple[np.ndarray, np.ndarray], comparable: np.ndarray) -> pa.Table:
        periods, nodes = self.periods, list(self.features[name].walk())
        column, times = self._draws(name)
        hours, values = periods.hour_of(times), numbers(column)
        histograms = with_days(shape.histograms(column, hours, periods.days * 24).reshape(periods.days, 24, -1))[at]
        draws, present = histograms.sum(axis=1), histograms[:, :-1].sum(axis=1)
        described = periods.describe(at)
        bounds = zip(*(np.searchsorted(times, described[side]) for side in ("start", "end")), strict=True)
        seen = [np.sort(part[~np.isnan(part)]) for part in (values[start:end] for start, end in bounds)]
        is_one_value = np.array([len(part) > 0 and part[0] == part[-1] for part in seen])
        with np.errstate(all="ignore"):
            distance = np.where(comparable[at], shape.distance(histograms), np.nan)
            drift = np.maximum(distance - _CHANCE_DISTANCE * np.sqrt(1 / present + 1 / np.float64(shape.count)), 0)
            null_rise = np.maximum(least_share(draws - present, draws) - shape.null_share, 0)
            null_rise = np.where(comparable[at] & (shape.count >= 100), null_rise, np.nan)
            gone = np.where(
                np.isnan(distance), np.nan, is_one_value & (-present * np.log(shape.mode_share) > _SURPRISE)
            )
            shares, null_share = histograms[:, :-1] / np.maximum(present, 1)[:, None], 1 - present / draws

        unknown = np.full(len(draws), np.nan)
        if any(isinstance(node, Calendar) for node in nodes):  # any hour is unlike the whole week
            drift = gone = unknown
        steady = shape.steady and not any(map(_moves_with_time, nodes))
        one_of_two = shape.categories is not None and len(shape.categories) <= 2
        own = (at[0] == 0) & (at[1] == (WHOLE_DAY if periods.daily else 0))
        always = len(times) >= 100 and len(np.unique(values)) == 1
        found = described | {
            "subject": [f"{name} in {period}" for period in described["subject"]],
            "feature": [name] * len(draws),
            "drift": drift,
            "null_rise": null_rise,
            "gone_constant": gone,
            "steady_drift": drift if steady else unknown,
            "steady_null_rise": null_rise if steady else unknown,
            "steady_gone_constant": gone if steady and not one_of_two else unknown,
            "always_constant": np.where(own & periods.daily, always, np.nan),
            "label_agreement": np.where(own, self._agreement(name), np.nan),
            "distance": distance,
            "null_share": null_share,
            "usual_null_share": np.full(len(draws), shape.null_share),
            "median": np.array([p[len(p) // 2] if len(p) and shape.categories is None else np.nan for p in seen]),
            "usual_median": np.full(len(draws), np.nan if shape.median is None else shape.median),
            "shares": shares.tolist(),
            "usual_shares": [shape.shares] * len(draws),
        }
        return pa.table({key: pa.array(cells, from_pandas=True) for key, cells in found.items()})

    def _agreement(self, name: str) -> float:
        """In the run's own period or before it, whichever is higher."""
        rows = self.sample.lists
        labels, fresh = columns.filled(rows["label"], 0), columns.micros(rows["list_ts"]) >= self.periods.fresh_from
        lately, before = (label_agreement(rows[name].filter(part), labels[part]) for part in (fresh, ~fresh))
        return float(np.fmax(lately, before))


def _moves_with_time(node: object) -> bool:
    """Counts warm up, and empty after a quiet night. The gates on the logs watch what goes into them."""
    if isinstance(node, Lookup):
        return node.measure.source.kind not in tables.ENTITY_KEY
    return isinstance(node, Now | Calendar)


def _evidence(measure: str, row: Mapping[str, Any]) -> str:
    if measure.endswith("null_rise"):
        return f"null in {row['null_share']:.0%} of rows, where {row['usual_null_share']:.0%} is usual"
    if measure.endswith(("drift", "gone_constant")) and row["median"] is not None:
        return f"the median is {row['median']:,.4g}, where {row['usual_median']:,.4g} is usual"
    if measure.endswith("drift"):
        return f"{row['shares'][-1]:.0%} of values are rare or new, where {row['usual_shares'][-1]:.0%} is usual"
    return ""
