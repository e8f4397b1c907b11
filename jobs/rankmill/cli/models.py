"""Commands about registered models: status, promote, rollback, tune."""

from argparse import Namespace

from rankmill.cli.common import Commands, Reply, grid, project_of, time_of, workspace_of

_VERSIONS_SHOWN = 12


def add_commands(commands: Commands) -> None:
    commands.add("status", _status, "show the champion, the versions and what became of the logs' rows")
    parser = commands.add("promote", _promote, "make a version the champion")
    parser.add_argument("version", type=int, metavar="V")
    commands.add("rollback", _rollback, "restore the previous champion")
    parser = commands.add("tune", _tune, "search LightGBM's parameters on the time split, as nested MLflow runs")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="how many settings to try (default: 20)")
    parser.add_argument("--at", metavar="T", help="use the training set of a daily run at this time")


def _status(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.status import status

    found = status(project)
    champion = f"version {found['champion']}" if found["champion"] else "none yet; `rankmill daily` trains the first"
    lines = [f"Model {found['model']} in MLflow at {found['tracking_uri']}", f"Champion: {champion}"]
    if versions := found["versions"]:
        names = ("version", "kind", "cutoff", "parent", "trees", "status")
        shown = [v for v in versions[:-_VERSIONS_SHOWN] if v["version"] == found["champion"]] + versions[
            -_VERSIONS_SHOWN:
        ]
        rows = [[*(v[name] for name in names), "champion" if v["version"] == found["champion"] else ""] for v in shown]
        lines += ["", grid([[*names, ""], *rows])]
    if logs := found["logs"]:
        counts = ("files", "rows", "kept", "duplicates", "quarantined")
        lines += [
            "",
            grid([["log", *counts], *([log, *(f"{n[name]:,}" for name in counts)] for log, n in logs.items())]),
        ]
    if reasons := found["quarantine"]:
        rows = [[f"{r['rows']:,}", r["log"], r["reason"], f"such as {r['file']} row {r['row']}"] for r in reasons]
        lines += ["", "Quarantined:", grid(rows)]
    if others := found["other_records"]:
        rows = [[f"{r['rows']:,}", r["reason"], f"such as {r['file']} row {r['row']}"] for r in others]
        lines += ["", "Records of no log:", grid(rows)]
    if incomplete := found["incomplete_files"]:
        lines += ["", "Incomplete files:", grid(incomplete.items())]
    return Reply(found, "\n".join(lines))


def _promote(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.promote import promote_version

    version = promote_version(project, args.version)
    return Reply({"champion": version.number}, f"Version {version.number} is the champion.")


def _rollback(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.promote import roll_back

    withdrawn, restored = roll_back(project)
    return Reply(
        {"champion": restored.number, "rolled_back": withdrawn.number},
        f"Version {withdrawn.number} is withdrawn, and version {restored.number} is the champion again.",
    )


def _tune(args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at else None
    from rankmill.cli.runs import reply_to
    from rankmill.steps.tune import tune

    run, tuned = tune(space, at, args.trials)
    if tuned is None:
        return reply_to(run)
    figures = f"validation NDCG@10 {tuned.best_score:.4f}, against {tuned.current_score:.4f} with today's settings"
    advice = f"To use it, put this in rankmill.toml:\n\n{tuned.toml}" if tuned.best else "No trial did better."
    return Reply(vars(tuned), f"Best of {tuned.trials} trials: {figures}.\n{advice}")
