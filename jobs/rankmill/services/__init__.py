"""`rankmill up`: Airflow and MLflow on loopback, over one project."""
