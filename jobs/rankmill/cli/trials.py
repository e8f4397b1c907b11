"""Commands that try models and register none: tune, compare."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from rankmill.cli.common import Commands, Reply, grid, time_of, workspace_of
from rankmill.errors import ConfigError


def add_commands(commands: Commands) -> None:
    summary = "search the model's parameters on the time split, and show relevance against diversity"
    tune = commands.add("tune", partial(_on_trials, _tune), summary)
    tune.add_argument("--trials", type=int, default=20, metavar="N", help="settings to try (default: 20); 0 tries none")
    summary = "train several kinds of model on one split, and show their quality, training time and latency"
    compare = commands.add("compare", partial(_on_trials, _compare), summary)
    compare.add_argument("--kinds", nargs="+", metavar="KIND", help="default: all five; the first is the yardstick")
    compare.add_argument("--candidates", type=int, default=100, metavar="N", help="in a timed list (default: 100)")
    for parser in (tune, compare):
        parser.add_argument("--at", metavar="T", help="use the training set of a daily run at this time")
        parser.add_argument("--out", type=Path, metavar="F", help="write the HTML page here, as well as to MLflow")


def _on_trials(command: Callable[..., Reply], args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at else None
    if args.out and (args.out.is_dir() or not args.out.parent.is_dir()):
        raise ConfigError(f"--out {args.out} must name a file in a folder that exists")
    from rankmill.cli.runs import reply_to
    from rankmill.steps.trials import Blocked

    try:
        return command(args, space, at)
    except Blocked as blocked:
        return reply_to(blocked.run)


def _tune(args: Namespace, space: Any, at: int | None) -> Reply:
    from rankmill.steps.tune import CURVE_COLUMNS, tune

    tuned, lines = tune(space, at, args.trials, args.out), []
    if tuned.trials:
        figures = f"validation NDCG@10 {tuned.best_score:.4f}, against {tuned.current_score:.4f} with today's settings"
        advice = f"To use it, put this in rankmill.toml:\n\n{tuned.toml}" if tuned.best else "No trial did better.\n"
        lines += [f"Best of {tuned.trials} trials: {figures}.", advice]
    if tuned.diversity:
        lines += [
            f"Relevance against diversity over {', '.join(tuned.diversity_by)}:",
            _table(CURVE_COLUMNS, tuned.diversity),
        ]
        lines.append(_where("diversity.html", tuned.run_id, args.out))
    else:
        lines.append(
            "There is no diversity curve: it needs held-out clicks, and item attributes named in diversity.by."
        )
    return Reply(vars(tuned), "\n".join(lines))


def _compare(args: Namespace, space: Any, at: int | None) -> Reply:
    from rankmill.config.model import ModelKind
    from rankmill.config.serving import MOST_CANDIDATES
    from rankmill.steps.contest import COLUMNS, contest

    known = get_args(ModelKind)
    kinds = list(dict.fromkeys(kind for given in args.kinds or known for kind in given.split(",")))
    if unknown := [kind for kind in kinds if kind not in known]:
        raise ConfigError(f"--kinds: there is no kind {unknown[0]!r}; there are {', '.join(known)}")
    if not 1 <= args.candidates <= MOST_CANDIDATES:
        raise ConfigError(f"--candidates must be from 1 to {MOST_CANDIDATES:,}")
    found = contest(space, kinds, at, args.candidates, args.out)
    lines = [_table(COLUMNS, found["models"]), found["note"], _where("compare.html", found["run_id"], args.out)]
    return Reply(found, "\n".join(lines))


def _table(columns: Mapping[str, tuple[str, str]], rows: Sequence[Mapping[str, Any]]) -> str:
    shown = {name: how for name, how in columns.items() if name in rows[0]}
    cells = ([format(row[name], style) for name, (_, style) in shown.items()] for row in rows)
    return grid([[heading for heading, _ in shown.values()], *cells])


def _where(name: str, run_id: str, out: Path | None) -> str:
    return f"The plot is {f'in {out}, and is ' if out else ''}{name} among the artifacts of MLflow run {run_id}."
