"""Commands that show or export data: dataset, score, features, explain."""

from argparse import Namespace
from pathlib import Path

from rankmill.cli.common import Commands, Reply, add_range, grid, project_of, range_of, workspace_of
from rankmill.errors import ConfigError


def add_commands(commands: Commands) -> None:
    dataset = commands.add("dataset", _export, "write each shown item's label, propensity and features to Parquet")
    score = commands.add("score", _export, "write each shown item's model score to Parquet")
    dataset.set_defaults(model=None)
    score.add_argument("--model", default="champion", metavar="M", help="a version or an alias (default: champion)")
    for parser in (dataset, score):
        add_range(parser)
        parser.add_argument("--out", required=True, type=Path, metavar="F")

    commands.add("features", _features, "list the feature definitions")

    parser = commands.add("explain", _explain, "show one row's features, their cutoffs and the records behind them")
    parser.add_argument("--list", required=True, dest="list_id", help="a list_id, as `dataset` gives it")
    parser.add_argument("--item", required=True, help="an item_id in that list")
    parser.add_argument("--feature", action="append", metavar="NAME", help="only this feature; may be repeated")
    parser.add_argument("--records", type=int, default=3, metavar="N", help="the newest N of each window (default: 3)")


def _export(args: Namespace) -> Reply:
    space = workspace_of(args)
    start, end = range_of(args, space.project)
    if args.out.is_dir():
        raise ConfigError(f"--out {args.out} is a folder; name a file, like {args.out / 'rows.parquet'}")
    from rankmill.steps.export import export_dataset, export_scores

    if args.model is None:
        done = export_dataset(space, start, end, args.out)
    else:
        done = export_scores(space, start, end, args.out, args.model)
    by = f", {'scored by' if args.model else 'with the propensities of'} version {done.version}" if done.version else ""
    return Reply(done._asdict(), f"Wrote {done.rows:,} rows of {done.lists:,} lists to {done.path}{by}.")


def _features(args: Namespace) -> Reply:
    root = project_of(args).root
    from rankmill.definitions import load_features

    listed = [
        {"name": name, "fingerprint": feature.fingerprint, "definition": feature.describe()}
        for name, feature in load_features(root).items()
    ]
    return Reply(
        {"features": listed}, grid([("NAME", "FINGERPRINT", "DEFINITION"), *(list(row.values()) for row in listed)], "")
    )


def _explain(args: Namespace) -> Reply:
    space = workspace_of(args)
    from rankmill.steps.explain import explain

    found = explain(space, args.list_id, args.item, args.feature, max(args.records, 0))
    lines = [grid([(f"List {found['list_id']} at {found['list_ts']}, item {found['item_id']}",)], "")]
    for feature in found["features"]:
        value = f"{feature['value']:.7g}" if isinstance(feature["value"], float) else feature["value"]
        lines.append("\n" + grid([(f"{feature['name']} = {'null' if value is None else value}",)], ""))
        for window in feature["windows"]:
            since = f"from {window['from']} " if window["from"] else ""
            lines.append(
                grid([(f"{window['definition']}: {window['count']} records {since}before {window['cutoff']}",)])
            )
            if records := window["records"]:
                lines.append(grid([list(records[0]), *(list(record.values()) for record in records)], " " * 6))
    return Reply(found, "\n".join(lines))
