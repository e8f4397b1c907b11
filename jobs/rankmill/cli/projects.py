"""Commands that make a project: demo, init."""

from argparse import Namespace
from pathlib import Path

from rankmill.cli.common import Commands, Reply, grid


def add_commands(commands: Commands) -> None:
    parser = commands.add("demo", _demo, "simulate a shop, run a daily and some hourly runs, and show the result")
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where to put it (default: demo)")

    parser = commands.add("init", _init, "write a new project")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--logs", metavar="PATH", help="draft the project from this file or folder of logs")


def _init(args: Namespace) -> Reply:
    from rankmill.steps.scaffold import write_project

    if args.logs:
        from rankmill.steps.draft import draft_project

        draft = draft_project(args.folder, args.logs)
        return Reply({"project": str(args.folder.resolve()), **vars(draft)}, grid(draft.left_out.items()))
    written = write_project(args.folder)
    return Reply(
        {"project": str(args.folder.resolve()), "files": written},
        f"Wrote {args.folder}. Put logs in {args.folder / 'logs'}, then run: rankmill daily --project {args.folder}",
    )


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
        ]
    return Reply(
        {"project": str(folder.resolve()), "runs": [reply.values for reply in replies], "ndcg_at_10": shown.ndcg},
        "\n".join(lines),
        max(reply.exit_code for reply in replies),
    )
