"""Commands that make or check a project: demo, init, check."""

import shlex
from argparse import Namespace
from pathlib import Path

from rankmill.cli.common import Commands, Reply, grid, printable, project_of
from rankmill.errors import ConfigError


def add_commands(commands: Commands) -> None:
    parser = commands.add("demo", _demo, "simulate a shop, run a daily and some hourly runs, and show the result")
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where to put it (default: demo)")

    parser = commands.add("init", _init, "write a new project")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--logs", metavar="PATH", help="draft the project from this file or folder of logs")

    commands.add("check", _check, "check the settings, features and suites against a sample of the logs")


def _init(args: Namespace) -> Reply:
    from rankmill.steps.scaffold import write_project

    project, next_step = str(args.folder.resolve()), f"rankmill daily --project {shlex.quote(str(args.folder))}"
    if not args.logs:
        if args.set:
            raise ConfigError("init takes --set only with --logs; edit the new rankmill.toml instead")
        values = {"project": project, "files": write_project(args.folder)}
        return Reply(values, f"Wrote {args.folder}. Put logs in {args.folder / 'logs'}, then run: {next_step}")
    from rankmill.steps.draft import draft_project

    draft = draft_project(args.folder, args.logs, args.set)
    lines = [
        *_listed("Assumed", draft.assumed),
        *_listed("Left out of the features", [f"{name}: {why}" for name, why in draft.left_out.items()]),
        *_listed("Warnings", draft.warnings),
        f"Wrote {args.folder}, with {len(draft.features)} features. Look over its rankmill.toml and feature_defs/,",
        f"then run: {next_step}",
    ]
    return Reply({"project": project, **vars(draft)}, "\n".join(lines))


def _check(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.check import check

    found = check(project)
    counts = ("rows", "kept", "duplicates", "quarantined")
    rows = [[log, *(f"{account[name]:,}" for name in counts)] for log, account in found["logs"].items()]
    lines = [
        f"The settings, {found['features']} features and {found['expectations']} expectations are valid.",
        f"{'The logs have' if found['whole'] else 'A sample of the logs has'} {found['lists']:,} lists, "
        f"from {found['from'][:16]} to {found['to'][:16]}.",
        f"\n{grid([['log', *counts], *rows])}\n",
        *_listed("Warnings", found["warnings"]),
        f"They {'' if found['debiasing']['supported'] else 'do not '}support debiasing. {found['debiasing']['note']}",
    ]
    return Reply(found, "\n".join(lines))


def _listed(title: str, entries: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {printable(entry)}" for entry in entries), ""] if entries else []


def _demo(args: Namespace) -> Reply:
    from rankmill.cli.runs import reply_to
    from rankmill.steps.demo import demo

    folder = args.folder or Path("demo" if args.project == "." else args.project)
    shown = demo(folder, args.set)
    replies = [reply_to(run) for run in shown.runs]
    lines = [reply.text for reply in replies]
    if shown.ndcg:
        lines += [
            f"\nNDCG@10 on true relevance, over the {shown.lists:,} lists of the hours that follow:",
            grid((name.replace("_", " "), f"{value:.3f}") for name, value in shown.ndcg.items()),
            f"\nSee the versions: rankmill status --project {folder}",
            f"Serve the champion: rankmill serve --project {folder}",
        ]
    return Reply(
        {"project": str(folder.resolve()), "runs": [reply.values for reply in replies], "ndcg_at_10": shown.ndcg},
        "\n".join(lines),
        max(reply.exit_code for reply in replies),
    )
