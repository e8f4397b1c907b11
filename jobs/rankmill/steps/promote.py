"""Moves the champion alias: for a run, for a reviewer, and back."""

from rankmill.errors import ConfigError
from rankmill.flow import Outcome
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.registry import Registry, Version
from rankmill.steps.run import Run, Workspace
from rankmill.times import format_time


def promote(space: Workspace, run: Run) -> None:
    assert run.version
    registry = space.registry
    with space.project.lock("promotion"):
        version = registry.get(run.version)
        if version.status not in ("accepted", "rejected"):  # a run beside this one has settled it
            return run.finish("skipped", f"Version {version.number} is already {version.status.replace('_', ' ')}.")
        outcome, why = _decide(space, run, version, registry.champion())
        if outcome == "promoted":
            crown(registry, version, registry.history(), automatic=True)
        reason = f"{why} {version.reason}".strip()
        registry.settle(version, outcome, reason)
    return run.finish(outcome, reason)


def _decide(space: Workspace, run: Run, version: Version, champion: Version | None) -> tuple[Outcome, str]:
    """Called inside the lock, with the champion as it is now."""
    current = champion.number if champion else None
    if run.as_of_only:
        return "as_of", "A backfill's model, which never becomes champion by itself."
    if version.status == "rejected":
        return "rejected", ""
    if current == version.number:  # an earlier try got this far
        return "promoted", ""
    if version.parent and current != version.compared_with:
        now = f"version {current} is champion now" if current else "there is no champion now"
        return "rejected", f"This append began under version {version.compared_with}, and {now}."
    if champion and champion.cutoff > version.cutoff:
        return "rejected", f"The champion, version {current}, has a later cutoff: {format_time(champion.cutoff)}."
    for withdrawn in space.registry.versions(status="rolled_back"):
        if withdrawn.number == version.parent or (
            withdrawn.kind == version.kind and withdrawn.cutoff >= version.cutoff
        ):
            return "rejected", f"It descends from, or repeats, version {withdrawn.number}, which was rolled back."
    if current != version.compared_with and not (champion and space.registry.was_set_by_a_run(champion)):
        return "awaiting_review", "Someone moved the champion alias while this model was being trained."
    if space.settings.promotion.policy == "review":
        return "awaiting_review", ""
    return "promoted", ""


def promote_version(project: Project, number: int) -> Version:
    """A person's choice, which no comparison overrules."""
    registry = Registry(project)
    with project.lock("promotion"):
        version = registry.get(number)
        crown(registry, version, registry.history(), automatic=False)
        if version.status != "promoted":
            registry.settle(version, "promoted", f"Promoted by a reviewer. {version.reason}")
        return registry.get(number)


def roll_back(project: Project) -> tuple[Version, Version]:
    """Restores the previous champion. Gives the version withdrawn, and the one restored."""
    registry = Registry(project)
    with project.lock("promotion"):
        champion, existing = registry.champion(), {version.number: version for version in registry.versions()}
        if champion is None:
            raise ConfigError(f"{registry.name} has no champion to roll back")
        earlier = [number for number in registry.history() if number != champion.number and number in existing]
        if not earlier:
            raise ConfigError(f"version {champion.number} is the first champion, so there is none to go back to")
        crown(registry, existing[earlier[-1]], earlier, automatic=False)
        registry.settle(champion, "rolled_back", f"Rolled back to version {earlier[-1]}. {champion.reason}")
        return registry.get(champion.number), existing[earlier[-1]]


def crown(registry: Registry, version: Version, earlier: list[int], *, automatic: bool) -> None:
    """Only a model that loads from the registry takes the alias."""
    registry.load(version, lambda folder: Ranker.load(folder).scorer.booster)
    registry.crown(version, earlier, automatic=automatic)
