"""Moves the champion alias: for a run, for a reviewer, and back."""

from typing import Literal

from rankmill.errors import ConfigError
from rankmill.flow import Outcome
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.registry import CANARY, Canary, Registry, Version
from rankmill.steps.run import Run, Workspace
from rankmill.times import format_time


def promote(space: Workspace, run: Run) -> None:
    assert run.version
    registry = space.registry
    with space.project.lock("promotion"):
        version = registry.get(run.version)
        if version.status not in ("accepted", "rejected"):  # a run beside this one has settled it
            return run.finish("skipped", f"Version {version.number} is already {version.status.replace('_', ' ')}.")
        champion = registry.champion()
        status, why = _decide(space, run, version, champion)
        if status == "promoted":
            crown(registry, version, registry.history(), automatic=True)
        elif status == CANARY and champion:
            registry.load(version, Ranker.load)
            times = {"began": run.end, "stage_began": run.end}
            share = space.settings.canary.shares[0]
            registry.set_canary(Canary(version=version.number, champion=champion.number, share=share, **times))
        reason = f"{why} {version.reason}".strip()
        registry.settle(version, status, reason)
    run.canary = status == CANARY
    return run.finish("awaiting_review" if status == "canary" else status, reason)


def reconcile(project: Project, registry: Registry) -> None:
    """Settles what a run that was killed, a person in MLflow, or a change of policy has left half done."""
    with project.lock("promotion"):
        champion, canary = registry.champion(), registry.serving()[1]
        if champion and champion.status in ("accepted", CANARY):
            registry.crown(champion, registry.history(), automatic=champion.status == "accepted")
            registry.settle(champion, "promoted", champion.reason)
        if canary is None:
            _end_canaries(registry, "an alias was moved")
        elif project.settings.promotion.policy != "canary":
            _end_canaries(registry, "promotion.policy changed")


def _end_canaries(registry: Registry, why: str) -> None:
    champion = registry.serving()[0]
    registry.set_canary(None)
    for version in registry.versions(status=CANARY):
        if version.number != champion:
            registry.settle(version, "rejected", f"Its canary was ended early: {why}. {version.reason}")


def _decide(
    space: Workspace, run: Run, version: Version, champion: Version | None
) -> tuple[Outcome | Literal["canary"], str]:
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
        if withdrawn.number in (version.parent, version.teacher) or (
            withdrawn.kind == version.kind and withdrawn.cutoff >= version.cutoff
        ):
            return "rejected", f"It descends from, or repeats, version {withdrawn.number}, which was rolled back."
    if current != version.compared_with and not (champion and space.registry.was_set_by_a_run(champion)):
        return "awaiting_review", "Someone moved the champion alias while this model was being trained."
    if (canary := space.registry.serving()[1]) and canary.version != version.number:
        return "rejected" if version.parent else "awaiting_review", f"Version {canary.version}'s canary is under way."
    if space.settings.promotion.policy == "review":
        return "awaiting_review", ""
    if space.settings.promotion.policy == "canary" and champion and not version.parent:
        return "canary", f"It is now a canary for {space.settings.canary.shares[0]:.0%} of the users."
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
    """Withdraws the canary, or else the champion. Gives the version withdrawn, and the one that serves instead."""
    registry = Registry(project)
    with project.lock("promotion"):
        champion, existing = registry.champion(), {version.number: version for version in registry.versions()}
        if champion is None:
            raise ConfigError(f"{registry.name} has no champion to roll back")
        if canary := registry.serving()[1]:
            registry.set_canary(None)
            registry.settle(existing[canary.version], "rolled_back", "Its canary was rolled back by hand.")
            return registry.get(canary.version), champion
        earlier = [number for number in registry.history() if number != champion.number and number in existing]
        if not earlier:
            raise ConfigError(f"version {champion.number} is the first champion, so there is none to go back to")
        crown(registry, existing[earlier[-1]], earlier, automatic=False)
        registry.settle(champion, "rolled_back", f"Rolled back to version {earlier[-1]}. {champion.reason}")
        return registry.get(champion.number), existing[earlier[-1]]


def crown(registry: Registry, version: Version, earlier: list[int], *, automatic: bool) -> None:
    """Only a model that loads from the registry takes the alias."""
    registry.load(version, Ranker.load)
    registry.crown(version, earlier, automatic=automatic)
    _end_canaries(registry, f"version {version.number} became champion")
