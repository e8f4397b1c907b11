"""NDCG@10 on RankLens: trained on the first 80% of lists by time, measured on the later lists that have a click.

    python -m benchmarks.ranklens PATH/ranklens.jsonl.gz [--seeds 0 1 2] [--kinds lambdamart transformer]

`init` and `daily` are given a file with only the earlier lists and their clicks. The later ones are added afterwards,
to be scored, and each of those sees what came before it.
"""

import argparse
import gzip
import io
import json
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from rankmill import cli
from rankmill.ranking.metrics import ndcg
from rankmill.times import format_time

EXAMPLE = Path(__file__).parent.parent / "examples/ranklens"


def rankmill(*arguments: object) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()) as printed:
        exit_code = cli.main([*map(str, arguments), "--json"])
    assert exit_code == 0, printed.getvalue()
    return json.loads(printed.getvalue())


def split(path: Path) -> tuple[bytes, bytes, str]:
    """The earlier records, the later ones, and the time of the first later list."""
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    records = [json.loads(line) for line in lines]
    times = {record["id"]: int(record["timestamp"]) for record in records if record["event"] == "ranking"}
    cut = sorted(times.values())[len(times) * 4 // 5]
    parts: tuple[list[bytes], list[bytes]] = [], []
    for line, record in zip(lines, records, strict=True):
        parts[times.get(record.get("ranking", record["id"]), 0) >= cut].append(line)
    return b"".join(parts[0]), b"".join(parts[1]), format_time(cut * 1000)


def mean_ndcg(rows: pd.DataFrame, scores: pd.Series) -> float:
    sizes = rows.groupby("list_id", sort=False).size().to_numpy()
    return float(np.nanmean(ndcg(scores.to_numpy(float), rows["label"].to_numpy(), sizes=sizes, k=10)))


def measure(path: Path, folder: Path, own_features: bool, seed: int = 0, kind: str = "lambdamart") -> dict[str, float]:
    earlier, later, cut = split(path)
    project = folder / "films"
    if own_features:
        shutil.copytree(EXAMPLE, project, ignore=shutil.ignore_patterns(".rankmill", "logs"))
    (project / "logs").mkdir(parents=True)
    (project / "logs/earlier.jsonl").write_bytes(earlier)
    if not own_features:
        rankmill("init", project, "--logs", project / "logs")
    own = "--project", project, "--set", f"mlflow.tracking_uri=sqlite:///{folder}/mlflow.db"
    rankmill("daily", *own, "--set", f"model.seed={seed}", "--set", f"model.kind={kind}")
    (project / "logs/later.jsonl").write_bytes(later)
    for command in ("dataset", "score"):
        rankmill(command, *own, "--from", cut, "--to", "2022-01-01", "--out", folder / f"{command}.parquet")
    rows = pd.read_parquet(folder / "dataset.parquet").assign(score=pd.read_parquet(folder / "score.parquet")["score"])
    lists = (rows.groupby("list_id")["label"].max() > 0).sum()
    return {"lists": lists, "logged": mean_ndcg(rows, -rows["position"]), "model": mean_ndcg(rows, rows["score"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--kinds", nargs="+", help="these kinds of model, with the example's features alone")
    args = parser.parse_args()
    cases = {"the two commands": (False, "lambdamart"), "examples/ranklens": (True, "lambdamart")}
    for name, (own_features, kind) in ({kind: (True, kind) for kind in args.kinds} if args.kinds else cases).items():
        for seed in args.seeds:
            with TemporaryDirectory() as folder:
                found = measure(args.path, Path(folder), own_features, seed, kind)
            print(f"{name}, seed {seed}: {found['model']:.4f} (logged {found['logged']:.4f}, {found['lists']:,} lists)")


if __name__ == "__main__":
    main()
