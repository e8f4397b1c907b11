"""The DAGs of a project. Nothing here loads Spark, LightGBM, MLflow, Great Expectations, NumPy or Arrow."""

from rankmill.airflow.alerts import failure_message, report_failure
from rankmill.airflow.dags import daily_dag, hourly_dag, project_of, retention_dag, review_dag

__all__ = [
    "daily_dag",
    "failure_message",
    "hourly_dag",
    "project_of",
    "report_failure",
    "retention_dag",
    "review_dag",
]
