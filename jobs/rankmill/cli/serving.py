"""Commands about the reranker: serve, publish, parity, shadow, canary."""

import json
import os
import sys
import time
from argparse import Namespace
from contextlib import suppress

from rankmill.cli.common import Commands, Reply, add_range, grid, printable, project_of, range_of, time_of, workspace_of
from rankmill.errors import InputError
from rankmill.times import format_time


def add_commands(commands: Commands) -> None:
    parser = commands.add("serve", _serve, "rerank over HTTP with the champion, until Ctrl-C")
    parser.add_argument("--host", default="127.0.0.1", help="off loopback, RANKMILL_TOKEN must be set")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default 8000; 0 is any")

    commands.add("publish", _publish, "publish a feature snapshot of the logs now, with no gate")

    add_range(commands.add("parity", _parity, "compare served features with training's, bit for bit"), required=False)

    parser = commands.add("shadow", _shadow, "compare a challenger's order with the champion's, from logs or by replay")
    add_range(parser, required=False)
    parser.add_argument(
        "--model", metavar="M", help="a version or an alias (default: the latest shadow, or challenger)"
    )
    parser.add_argument("--replay", action="store_true", help="score old lists, even where a shadow was logged")

    parser = commands.add("canary", _canary, "ramp, hold, promote or roll back the canary, as each run does")
    parser.add_argument("--at", metavar="T", help="read nothing that became available at or after T")


def _serve(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.serve import http
    from rankmill.serve.reranker import Reranker

    token = os.environ.get(http.TOKEN_VARIABLE)
    with http.listen(args.host, args.port, token) as listener, Reranker(project.root, args.set) as reranker:
        host, port = listener.getsockname()[:2]
        facts = {"url": f"http://{f'[{host}]' if ':' in host else host}:{port}"} | reranker.health()
        lines = [f"Ready at {facts['url']}/rerank; Ctrl-C stops it.", grid(reranker.health()["problems"].items())]
        print(json.dumps(facts) if args.json else "\n".join(lines).strip(), file=sys.__stdout__, flush=True)
        with suppress(KeyboardInterrupt):
            http.run(reranker, listener, token)
    raise SystemExit(0)  # its one reply was printed when it became ready


def _publish(args: Namespace) -> Reply:
    space = workspace_of(args)
    from rankmill.steps.ingest import ingest
    from rankmill.steps.publish import publish
    from rankmill.steps.window import newest_list

    newest = newest_list(ingest(space.project, space.cluster).tables["exposures"], time.time_ns() // 1000)
    if newest is None or (manifest := publish(space, newest + 1)) is None:
        raise InputError("the logs have no list yet, so there is nothing to publish")
    until = format_time(manifest.until)
    return Reply({"snapshot": manifest.version, "until": until}, f"Snapshot {manifest.version} reaches {until}.")


def _parity(args: Namespace) -> Reply:
    space = workspace_of(args)
    span = range_of(args, space.project) if args.start or args.end else None
    from rankmill.cli.runs import BLOCKED
    from rankmill.steps.parity import parity

    found = parity(space, span)
    differences = [
        {name: getattr(one, name) for name in ("feature", "values", "faults", "causes")} | one.example
        for one in found.differences
    ]
    passed = not any(one.faults for one in found.differences)
    values = {"passed": passed, "requests": len(found.requests), "features": len(found.features)}
    values |= {"not_in_logs": found.not_in_logs}
    lines = [found.summary, *(f"  {printable(str(one))}" for one in found.differences)]
    return Reply(values | {"differences": differences}, "\n".join(lines), 0 if passed else BLOCKED)


def _shadow(args: Namespace) -> Reply:
    space = workspace_of(args)
    span = range_of(args, space.project) if args.start or args.end else None
    from rankmill.steps.shadow import shadow

    found = shadow(space, span, args.model, replay=args.replay)
    start, end, lists = format_time(found.lists.start), format_time(found.lists.end), found.evaluation.overall.lists
    values = {name: getattr(found, name) for name in ("source", "challenger", "champions", "agreement", "verdict")}
    values |= {"from": start, "to": end, "lists": lists, "metrics": found.evaluation.flat()}
    facts = [
        ("lists", f"{lists:,} from {start} to {end}, {'as served' if found.source == 'logs' else 'replayed'}"),
        *((name.replace("_", " "), f"{share:.1%}") for name, share in found.agreement.items()),
        ("quality", found.verdict),
    ]
    champions = ", ".join(map(str, found.champions))
    return Reply(values, f"Version {found.challenger} beside version {champions}\n{grid(facts)}")


def _canary(args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at else None
    from rankmill.steps.canary import describe, steer

    if (steered := steer(space, at)) is None:
        return Reply({"version": None, "action": None}, "No canary is under way.")
    state, decision = steered
    values = {"version": state.version, "champion": state.champion, "share": state.share} | decision._asdict()
    return Reply(values | {"effects": {n: e._asdict() for n, e in decision.effects.items()}}, describe(*steered))
