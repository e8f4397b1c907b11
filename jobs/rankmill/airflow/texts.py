"""What Airflow's pages say about the DAGs and their tasks, in Markdown."""

_RUNS = """
| Started by | Covers | Can move the champion |
|---|---|---|
| The schedule | the {period} that has just ended, in UTC | yes |
| A trigger with a date | the {period} up to that date's last whole hour | yes |
| A trigger with no date | all the logs, counted back from the newest list | yes |
| A backfill | the {period} that starts at each date; with `train`, it also registers a model as of its end | never |

Each run's **note** gives its outcome and the reason. A failed gate fails its task with the gate's message, and is not
retried. When the cause is mended, trigger a new run.
"""

DAGS = {
    "daily": "Retrains the ranking model from scratch, and promotes it if it passes.\n" + _RUNS.format(period="day"),
    "hourly": "Appends trees from the last hours to the champion.\n" + _RUNS.format(period="hour"),
    "review": "Asks a person whether a version should become the champion.\n\n"
    "The daily and hourly DAGs start a run for each version that awaits review. Answer under **Required Actions**.",
    "retention": "Removes old table versions, unused files and old hourly models.\n\n"
    "The champion, its ancestors, the rollback target and versions that await review always stay.",
}

# Airflow's backfill form sends no parameters at all unless this box is ticked.
_TICK = 'tick "Override parameters on existing runs" too, or Airflow drops it'
TRAIN = f"Backfills only: also register a model as of each run's end, never as champion. For this, {_TICK}."
NOT_TRAINED = f"No model was trained. For one, switch on train, and {_TICK}."
PLAN = "Notes what the run covers, and sends a backfill to `rebuild`."
WAIT_FOR_LOGS = "Waits until exposures and events reach the cutoff, for at most `airflow.log_wait`."
WAIT_FOR_RETRAIN = "Waits while a daily run is under way, whose model would be refused if this append went first."
REBUILD = "Backfills only: rebuilds the clean tables and features of the interval's day."
REQUEST_REVIEW = "Starts a run of the review DAG, if the version awaits review."
APPLY_ANSWER = "Promotes or rejects the version, unless that was settled meanwhile."

REQUEST = """{{ dag_run.conf.get('summary', '') | verbatim }}

{% if dag_run.conf.get('url') -%}
[Open the version's report in MLflow]({{ dag_run.conf.url }})
{%- else -%}
The report is `report.html`, among the artifacts of the version's run in MLflow.
{%- endif %}

**Approve** makes this version the champion, whichever version is champion by then. **Reject** leaves the champion be.
"""
