"""Opens, in a snapshot, everything that a deployment's features and rules can look up."""

from collections.abc import Iterable, Mapping

from rankmill import features as f
from rankmill import tables
from rankmill.features.engine.feature import Feature
from rankmill.features.engine.plan import Plan
from rankmill.serve.shelves import Shelf
from rankmill.serve.snapshot import Snapshot


class Lookups:
    def __init__(self, snapshot: Snapshot | None, features: Iterable[Feature], named: Iterable[str]) -> None:
        self.snapshot, self.kinds = snapshot, snapshot.kinds if snapshot else {log: {} for log in tables.REQUIRED}
        self.live = {
            (feature := define(name)).fingerprint: (log, name, feature)
            for log, define in (("items", f.item), ("users", f.user))
            for name in self.kinds[log]
            if name not in tables.REQUIRED[log] | tables.OPTIONAL[log]
        }
        self.items = {name: feature for log, name, feature in self.live.values() if log == "items"}
        used = {node.fingerprint for feature in features for node in feature.walk()}
        used |= {self.items[name].fingerprint for name in named if name in self.items}
        # One plan for the attributes of all models and rules, so that each item is looked up once.
        self.attributes = Plan(
            {f"{log}.{n}": f.present(one) for key, (log, n, one) in self.live.items() if key in used}
        )
        self.shelves: dict[str, Shelf] = {}  # by request
        self.plain: dict[str, Shelf] = {}  # by the features that are a column of one
        if snapshot:
            self._open(self.attributes)

    def plan(self, features: Mapping[str, Feature]) -> Plan:
        plan = Plan(features)
        plan.asking |= self.attributes.asking
        self._open(plan)
        return plan

    def _open(self, plan: Plan) -> None:
        assert self.snapshot
        self.shelves |= self.snapshot.open(plan, without=self.shelves)
        self.plain = {name: shelf for shelf in reversed(self.shelves.values()) for name in shelf.columns}
