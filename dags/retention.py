"""The Airflow DAG that removes what the `[retention]` settings no longer keep."""

from rankmill.airflow import project_of, retention_dag

dag = retention_dag(project_of(__file__))
