"""The `[airflow]` and `[retention]` tables: how the pipeline runs unattended."""

from pydantic import Field

from rankmill.config.base import Duration, Section, Span, duration

# A JSON list of KEY=VALUE, through which `rankmill up --set` reaches the DAGs.
OVERRIDES_VARIABLE = "RANKMILL_SET"


class AirflowSettings(Section):
    name: str | None = Field(default=None, pattern=r"^[\w-]{1,100}$")  # starts each DAG's id; default: the folder's
    python: str | None = None  # the interpreter that has rankmill's dependencies; default: Airflow's own
    spark_connection: str = "rankmill_spark"  # where Airflow has none of this name, `spark.master` is used
    log_delay: Duration = duration("5m")  # a run never starts sooner after its cutoff
    log_gap: Duration = duration("5m")  # the logs have arrived once they come this near the cutoff
    log_wait: Duration = duration("30m")  # after which the run goes on, and the gates judge what is there
    retries: int = Field(default=3, ge=0)
    retry_delay: Duration = duration("2m")
    step_timeout: Span = duration("3h")
    run_timeout: Span = duration("12h")
    review_timeout: Span = duration("3d")


class RetentionSettings(Section):
    tables: Span = duration("3d")  # replaced table versions, unreferenced files, and dead runs' folders
    features: Span = duration("14d")  # feature tables and indexes that no definition in use needs
    hourly_models: Span = duration("7d")
