"""A run's state, which each step reads and adds to, and what steps share within a process."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from rankmill.definitions import load_features
from rankmill.features import Feature
from rankmill.flow import Kind, Outcome
from rankmill.models.ranker import Card, Ranker
from rankmill.project import Project
from rankmill.quality.gates import Gate, blocking_message, load_suites
from rankmill.spark.cluster import Cluster
from rankmill.store import Table
from rankmill.times import NEVER

if TYPE_CHECKING:
    from rankmill.registry import Registry


class Run(BaseModel):
    id: str
    kind: Kind
    at: int | None = None  # it reads nothing that became available from this time on
    as_of_only: bool = False  # a backfill's model: registered, never promoted

    # Lists from `start` up to `end` train, if they closed by `closed_by`. Those from `compare_from` judge.
    start: int = 0
    end: int = 0
    closed_by: int = 0
    compare_from: int = 0
    left_out: list[tuple[int, int]] = []  # faulty stretches, whose lists neither train nor judge
    champion: int | None = None
    parent: int | None = None
    teacher: int | None = None  # the model is fitted to this version's scores

    table_versions: dict[str, int] = {}  # by the table's path in the store
    features_table: str = ""
    champion_features_table: str = ""
    card: Card | None = None
    valid_from: int = NEVER

    outcome: Outcome | None = None
    reason: str = ""
    snapshot: int | None = None
    canary: bool = False  # the version awaits a canary's verdict, not a person's
    version: int | None = None
    trees: int | None = None
    lists: int = 0
    rows: int = 0
    quarantined: int = 0
    metrics: dict[str, float] = {}
    gates: list[Gate] = []
    notes: list[str] = []

    @property
    def known_by(self) -> int:
        return NEVER if self.at is None else self.at

    def finish(self, outcome: Outcome, reason: str) -> None:
        self.outcome, self.reason = outcome, reason

    def pass_gates(self, gates: list[Gate]) -> bool:
        """Records them, in place of an earlier try's, and ends the run if a blocking one failed."""
        self.gates = [gate for gate in self.gates if (gate.suite, gate.name) not in {(g.suite, g.name) for g in gates}]
        self.gates += gates
        if message := blocking_message(gates):
            self.finish("blocked", message)
        return not message


class Workspace:
    """Reads the project's definitions and suites at once, so that a mistake in them costs no Spark start."""

    def __init__(self, project: Project) -> None:
        self.project, self.settings = project, project.settings
        self.features: dict[str, Feature] = load_features(project.root)
        self.suites: dict[str, dict[str, Any]] = load_suites(project.root)
        self.cluster = Cluster(project.settings.spark)
        self._rankers: dict[int, Ranker] = {}

    @cached_property
    def registry(self) -> "Registry":
        from rankmill.registry import Registry

        return Registry(self.project)

    def ranker(self, number: int) -> Ranker:
        if number not in self._rankers:
            self._rankers[number] = self.registry.load(self.registry.get(number), Ranker.load)
        return self._rankers[number]

    def features_of(self, run: Run) -> dict[str, Feature]:
        """An append keeps its parent's, and a student's follow from its teacher's."""
        if run.teacher:
            return self.ranker(run.teacher).card.for_student().features
        return self.ranker(run.parent).card.features if run.parent else self.features

    def table(self, run: Run, name: str) -> Table:
        """At the version that the run saw, whatever other runs have written since."""
        return Table(self.project.stored(name), run.table_versions[name])

    def scratch(self, run: Run) -> str:
        return self.project.stored(f"runs/{run.id}/scratch")
