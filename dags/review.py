"""The Airflow DAG that asks for approval, where `promotion.policy` is `review`."""

from rankmill.airflow import project_of, review_dag

dag = review_dag(project_of(__file__))
