# One image for Airflow, Spark and MLflow, so that drivers and executors run the same Python and libraries.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless libgomp1 procps curl \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --create-home --uid 1000 rankmill \
    && install -d -o rankmill /opt/venv /opt/airflow /srv/rankmill /srv/rankmill/.rankmill /srv/rankmill/served /srv/mlflow
USER rankmill
ENV PATH=/opt/venv/bin:$PATH SPARK_HOME=/opt/venv/lib/python3.11/site-packages/pyspark

COPY requirements.lock /opt/source/
RUN python -m venv /opt/venv && pip install --no-cache-dir --no-deps --requirement /opt/source/requirements.lock

COPY --chown=rankmill . /opt/source/
RUN pip install --no-cache-dir --no-deps /opt/source && python /opt/source/scripts/compile_kernels.py

WORKDIR /srv/rankmill
CMD ["rankmill", "--help"]
