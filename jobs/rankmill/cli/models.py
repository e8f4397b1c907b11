"""Commands about registered models: status, promote, rollback."""

from argparse import Namespace

from rankmill.cli.common import Commands, Reply, grid, project_of

_VERSIONS_SHOWN = 12


def add_commands(commands: Commands) -> None:
    commands.add("status", _status, "show the champion, the versions and what became of the logs' rows")
    parser = commands.add("promote", _promote, "make a version the champion")
    parser.add_argument("version", type=int, metavar="V")
    commands.add("rollback", _rollback, "withdraw the canary, or else restore the previous champion")


def _status(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.status import status

    found = status(project)
    champion = f"version {found['champion']}" if found["champion"] else "none yet; `rankmill daily` trains the first"
    lines = [f"Model {found['model']} in MLflow at {found['tracking_uri']}", f"Champion: {champion}"]
    if canary := found["canary"]:
        lines.append(f"Canary: version {canary['version']}, for {canary['share']:.0%} of the users")
    if snapshot := found["snapshot"]:
        lines.append(f"Snapshot: {snapshot['version']}, to {snapshot['until']}")
    if versions := found["versions"]:
        names = ("version", "kind", "model", "cutoff", "parent", "trees", "status")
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
        f"Version {withdrawn.number} is withdrawn, and version {restored.number} serves all users again.",
    )
