"""The Airflow DAG that appends trees each hour. Keyword arguments, such as `default_args`, go to Airflow's DAG."""

from rankmill.airflow import hourly_dag, project_of

dag = hourly_dag(project_of(__file__))
