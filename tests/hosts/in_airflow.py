"""Run as a script in an Airflow that cannot import the heavy libraries. Writes what it finds as JSON.

in_airflow.py OUT describe RUNS   each DAG's settings, and each task's arguments for each of these runs
in_airflow.py OUT test RUNS       really runs each [DAG id, logical date] in turn
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

HEAVY = ("pyspark", "lightgbm", "mlflow", "great_expectations", "deltalake", "numpy", "numba", "pandas", "pyarrow")


class NotInstalled:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in HEAVY:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def load():
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag()
    assert not bag.import_errors, bag.import_errors
    return bag.dags


def describe(runs):
    from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator

    def arguments(task, run):
        times = {name: run.get(name) for name in ("logical_date", "data_interval_start", "data_interval_end")}
        dag_run = SimpleNamespace(dag_id=task.dag_id, run_id=run.get("run_id", "r"), run_type=run["run_type"])
        vars(dag_run).update({name: time and datetime.fromisoformat(time) for name, time in times.items()})
        timed_out = {"error": "no response", "error_type": "timeout"}
        ti = SimpleNamespace(
            xcom_pull=lambda name: run.get("answer") or task.dag.get_task(name).execute_complete({}, timed_out)
        )
        task.render_template_fields({"dag_run": dag_run, "ti": ti, "params": {"version": 7}})
        return task.application_args

    return {
        dag_id: {
            "doc": dag.doc_md,
            "timetable": type(dag.timetable).__name__,
            "tasks": {
                task.task_id: {
                    "spark": isinstance(task, SparkSubmitOperator),
                    "doc": task.doc_md,
                    "times_out": bool(task.execution_timeout or getattr(task, "response_timeout", None)),
                    "project": hasattr(task, "command") and str(task.command.project.root),
                    "arguments": hasattr(task, "command")
                    and {name: arguments(task, run) for name, run in runs.items()},
                }
                for task in dag.tasks
            },
        }
        for dag_id, dag in load().items()
    }


def test(runs):
    from airflow.utils import db

    db.initdb()
    dags, results = load(), []
    for dag_id, date in runs:
        run = dags[dag_id].test(logical_date=datetime.fromisoformat(date))
        tasks = {ti.task_id: [ti.state, ti.try_number] for ti in run.get_task_instances()}
        results.append({"state": run.state, "tasks": tasks})
    return results


if __name__ == "__main__":
    sys.meta_path.insert(0, NotInstalled())
    out, action, given = sys.argv[1:]
    Path(out).write_text(json.dumps({"describe": describe, "test": test}[action](json.loads(given))))
