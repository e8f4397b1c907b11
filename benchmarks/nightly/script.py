"""`python -m benchmarks.nightly.script PROJECT T`: the nightly job as one would write it without rankmill.

Spark SQL for labels and windows, `toPandas`, LightGBM with its `position` option, MLflow. It has the same features,
split and tree budget. It checks nothing, compares with no champion, and does not refit on the last week.
"""

import json
import sys
from datetime import datetime, timedelta

import lightgbm as lgb
import mlflow

from benchmarks.features import work
from benchmarks.features.contestants import spark_session

LOGGED = ["text_score", "upstream_score"]


def main(project: str, at: str) -> None:
    spark = spark_session()
    spark.read.parquet(f"{project}/logs/exposures").where(f"ts < '{at}'").createTempView("shown")
    spark.read.parquet(f"{project}/logs/events").where(f"ts < '{at}'").createTempView("raw_events")
    spark.sql("""
        SELECT e.*, max_by(s.query, s.ts) AS query, max_by(s.user_id, s.ts) AS user_id, max(s.ts) AS shown_at
        FROM raw_events e LEFT JOIN shown s ON e.session_id = s.session_id AND e.item_id = s.item_id
            AND e.ts BETWEEN s.ts AND s.ts + IF(e.event_type = 'click', INTERVAL 30 MINUTE, INTERVAL 1440 MINUTE)
        GROUP BY ALL""").cache().createTempView("events")
    spark.sql("""
        SELECT s.*, concat(s.session_id, '/', s.query) AS list_id, coalesce(g.label, 0) AS label,
            min(s.ts) OVER (PARTITION BY s.session_id, s.query) AS list_ts
        FROM shown s LEFT JOIN (
            SELECT session_id, item_id, shown_at, max(CASE event_type WHEN 'click' THEN 1 WHEN 'cart' THEN 2
                WHEN 'dwell' THEN IF(value >= 30, 2, 0) WHEN 'order' THEN 3 END) AS label
            FROM events GROUP BY ALL
        ) g ON s.session_id = g.session_id AND s.item_id = g.item_id AND s.ts = g.shown_at""").cache().createTempView(
        "exposures"
    )
    # Lists with no click give no gradient, so they get no features.
    spark.sql("""
        SELECT * FROM (SELECT *, max(label) OVER (PARTITION BY session_id, query) AS best FROM exposures)
        WHERE best > 0""").createTempView("clicked")
    carried = ("list_id", "list_ts", "position", "label", *LOGGED)
    for view in work.views_sql("CAST(unix_seconds({}) DIV 3600 AS INT)", "clicked", (*carried, "item_id")):
        spark.sql(view)
    rows = spark.sql(work.features_sql(carried)).toPandas().sort_values(["list_id", "position"])

    def dataset(part, **more):
        groups = part.groupby("list_id", sort=False).size()
        features = part[[*LOGGED, *work.NAMES]].astype("float32")
        return lgb.Dataset(features, part.label, group=groups, position=part.position, **more)

    recent = rows.list_ts >= datetime.fromisoformat(at).replace(tzinfo=None) - timedelta(days=7)
    train = dataset(rows[~recent])
    params = {"objective": "lambdarank", "label_gain": [0, 1, 2, 4], "eval_at": [10], "num_leaves": 31, "verbose": -1}
    valid = [dataset(rows[recent], reference=train)]
    model = lgb.train(params, train, 200, valid, callbacks=[lgb.early_stopping(50, verbose=False)])

    mlflow.set_tracking_uri(f"sqlite:///{project}/script.db")
    if not mlflow.get_experiment_by_name("script"):
        mlflow.create_experiment("script", f"{project}/script-artifacts")
    mlflow.set_experiment("script")
    with mlflow.start_run():
        mlflow.log_metric("ndcg_at_10", model.best_score["valid_0"]["ndcg@10"])
        logged = mlflow.lightgbm.log_model(
            model, name="model", registered_model_name="script", pip_requirements=["lightgbm"]
        )
    mlflow.MlflowClient().set_registered_model_alias("script", "champion", logged.registered_model_version)
    print(json.dumps({"trees": model.num_trees()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
