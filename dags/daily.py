"""The Airflow DAG that retrains each day. Keyword arguments, such as `default_args`, go to Airflow's DAG."""

from rankmill.airflow import daily_dag, project_of

dag = daily_dag(project_of(__file__))
