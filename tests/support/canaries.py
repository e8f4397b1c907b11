"""Canaries in a closed loop: the reranker serves, shoppers respond, and `rankmill canary` judges the logs."""

import numpy as np

from rankmill import Reranker
from rankmill.project import Project
from rankmill.ranking.canary import MEASURES, decide, is_in_canary
from rankmill.registry import Canary, Registry
from rankmill.steps.canary import steer
from rankmill.steps.promote import promote_version
from rankmill.steps.run import Workspace
from rankmill.times import HOUR
from support.models import register_by
from support.requests import play

PRICES = np.geomspace(5, 400, 200)


def better_model(project):
    """The trained champion, against one that ranks by the upstream score. Gives champion, canary and shoppers."""
    return register_by(project, "upstream_percentile", np.linspace(0, 1, 50)), 1, {}


def cheap_clicks(project):
    """Cheap items first, for shoppers who like a bargain, but whose liking grows more slowly than prices fall."""
    champion, canary = (register_by(project, "price_z", np.linspace(-3, 3, 200), sign) for sign in (1, -1))
    return champion, canary, {"appeal": lambda _, price: min(0.9, 1.5 * price**-0.25), "ordering": 0.5}


def run_canary(root, settings, shop, start, scenario):
    """Hour by hour until it is settled. Gives each look's share and decision."""
    project = Project.load(root, settings)
    champion, version, shoppers = scenario(project)
    promote_version(project, champion)
    state = Canary(
        version=version, champion=champion, share=project.settings.canary.shares[0], began=start, stage_began=start
    )
    Registry(project).set_canary(state)
    space, looks = Workspace(project), []
    with Reranker(root, [*settings, "serving.feature_sample=0"]) as reranker:
        while not looks or looks[-1][1].action in ("hold", "ramp"):
            play(reranker, shop, root / "logs", start, start := start + HOUR, **shoppers)
            state, decision = steer(space, start)
            looks.append((state.share, decision))
            reranker.refresh()
    return looks


def without_effect(hours, version, settings):
    """How a canary ends whose users behave as the champion's do. `hours` has (users, clicks, order values) of each."""
    count = 1 + max(users.max() for users, _, _ in hours)
    arms = {s: np.array([is_in_canary(f"u{user}", version, s) for user in range(count)]) for s in settings.shares}
    stage, began, totals = 0, 0, np.zeros((3, count))
    for hour, (users, clicks, values) in enumerate(hours, 1):
        totals += [np.bincount(users, amount, count) for amount in (None, clicks, values)]
        _, clicked, spent = totals[:, (seen := totals[0] > 0)]
        outcomes, share = dict(zip(MEASURES, (clicked, np.sign(spent), spent), strict=True)), settings.shares[stage]
        ages = {"stage_age": (hour - began) * HOUR, "age": hour * HOUR}
        action = decide(arms[share][seen], outcomes, share=share, **ages, settings=settings).action
        if action == "ramp":
            stage, began, totals = stage + 1, hour, np.zeros_like(totals)
        elif action != "hold":
            return action
    return "hold"
