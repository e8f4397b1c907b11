# Airflow on PostgreSQL, a Spark cluster and MLflow, over one project. See docs/deployment.md.
# It needs POSTGRES_PASSWORD and AIRFLOW_ADMIN_PASSWORD, in the environment or in .env.
name: rankmill

x-image: &image
  image: rankmill:local
  build: .
  pull_policy: never
  init: true
  restart: unless-stopped

x-check: &check
  interval: 30s
  timeout: 60s
  retries: 4
  start_period: 180s
  start_interval: 5s

x-part: &part
  type: bind
  read_only: true
  bind: {create_host_path: false}

# The project lies at one path on drivers and executors.
x-mounts:
  - &settings {<<: *part, source: "${RANKMILL_PROJECT:-.}/rankmill.toml", target: /srv/rankmill/rankmill.toml}
  - &dags {<<: *part, source: "${RANKMILL_PROJECT:-.}/dags", target: /srv/rankmill/dags}
  - &features {<<: *part, source: "${RANKMILL_PROJECT:-.}/feature_defs", target: /srv/rankmill/feature_defs}
  - &suites {<<: *part, source: "${RANKMILL_PROJECT:-.}/expectations", target: /srv/rankmill/expectations}
  - &logs {<<: *part, source: "${RANKMILL_PROJECT:-.}/logs", target: /srv/rankmill/logs}
  - &state "state:/srv/rankmill/.rankmill"
  - &served "served:/srv/rankmill/served"

x-airflow: &airflow
  <<: *image
  volumes: [*settings, *dags, *features, *suites, *logs, *state, *served, "airflow:/opt/airflow"]
  environment: &airflow-environment
    AIRFLOW_HOME: /opt/airflow # the keys that Airflow generates on its first start are shared through it
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://rankmill@postgres:5432/airflow
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    AIRFLOW__CORE__DAGS_FOLDER: /srv/rankmill/dags
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api-server:8080/execution/
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW_CONN_RANKMILL_SPARK: '{"conn_type": "spark", "host": "spark://spark-master", "port": 7077}'
    MLFLOW_TRACKING_URI: http://mlflow:5000
    RANKMILL_SET: '["mlflow.ui_url=http://127.0.0.1:5000"]'
    RANKMILL_WEBHOOK_URL: ${RANKMILL_WEBHOOK_URL:-}
  depends_on:
    airflow-init: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: rankmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      POSTGRES_DB: airflow
    configs:
      - {source: mlflow-database, target: /docker-entrypoint-initdb.d/mlflow.sql}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, rankmill]

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg://rankmill@postgres:5432/mlflow
      - --artifacts-destination=/srv/mlflow
      - --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
    volumes: ["mlflow:/srv/mlflow"]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://127.0.0.1:5000/health"]

  spark-master:
    <<: *image
    command: [spark-class, org.apache.spark.deploy.master.Master, --host, spark-master, --port, "7077", --webui-port, "8081"]
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false -Dspark.ui.killEnabled=false
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://spark-master:8081/json/"]

  spark-worker:
    <<: *image
    command: [spark-class, org.apache.spark.deploy.worker.Worker, --webui-port, "8082", "spark://spark-master:7077"]
    environment:
      SPARK_WORKER_CORES: ${SPARK_WORKER_CORES:-2}
      SPARK_WORKER_MEMORY: ${SPARK_WORKER_MEMORY:-4g}
      SPARK_WORKER_DIR: /tmp/spark-work
      SPARK_WORKER_OPTS: -Dspark.worker.cleanup.enabled=true -Dspark.worker.cleanup.appDataTtl=86400
    volumes: [*settings, *features, *suites, *logs, *state, *served]
    deploy:
      replicas: ${SPARK_WORKERS:-2}
    depends_on:
      spark-master: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD-SHELL, 'curl -fsS "http://$$HOSTNAME:8082/json/" | grep -q "spark://"']

  airflow-init:
    <<: *airflow
    restart: "no"
    command:
      - sh
      - -ec
      - |
        umask 077
        python -c 'import json, os; print(json.dumps({"admin": os.environ["AIRFLOW_ADMIN_PASSWORD"]}))' \
          > /opt/airflow/passwords.json
        airflow db migrate
    environment:
      <<: *airflow-environment
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?set AIRFLOW_ADMIN_PASSWORD}
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api-server:
    <<: *airflow
    command: [airflow, api-server, --host=0.0.0.0, --port=8080]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/api/v2/monitor/health"]

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *check
      test: [CMD, airflow, jobs, check, --job-type=DagProcessorJob]

  airflow-triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *check
      test: [CMD, airflow, jobs, check, --job-type=TriggererJob]

  # It runs the tasks too, so Spark's drivers and LightGBM run here.
  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    depends_on:
      airflow-api-server: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      spark-worker: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, airflow, jobs, check, --job-type=SchedulerJob]

  # Only with `--profile serve`. The project's folder is mounted whole, so that edits to rules.toml are seen.
  reranker:
    <<: *image
    profiles: [serve]
    command: [rankmill, serve, --project=/srv/rankmill, --host=0.0.0.0, --port=8000, --set=serving.rules=/srv/project/rules.toml]
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      RANKMILL_TOKEN: ${RANKMILL_TOKEN:-}
    volumes: [*settings, *state, *served, {<<: *part, source: "${RANKMILL_PROJECT:-.}", target: /srv/project}]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://127.0.0.1:8000/health"]

configs:
  mlflow-database:
    content: CREATE DATABASE mlflow;

volumes:
  postgres:
  airflow:
  mlflow:
  state:
  served:
