"""Tells people what became of a run."""

import html
import json
import logging
import os
import re
import textwrap
from typing import Any
from urllib.request import Request, urlopen

log = logging.getLogger(__name__)

WEBHOOK_VARIABLE = "RANKMILL_WEBHOOK_URL"
_NOTE_LENGTH = 1000  # all that Airflow stores


def failure_message(context: Any) -> str:
    """For a failure callback: the task, and the gate's or the fault's own words."""
    ti = context["ti"]
    cause = str(context.get("exception") or "") or "The task timed out or was ended from outside."
    return f"{ti.dag_id}.{ti.task_id} failed in run {ti.run_id}:\n{cause}"


def report_failure(context: Any) -> None:
    """Puts the message in the log and the run's note, and posts it to RANKMILL_WEBHOOK_URL if that is set."""
    message, ti = failure_message(context), context["ti"]
    log.error("%s", message)
    try:
        if url := os.environ.get(WEBHOOK_VARIABLE):
            # Chat tools read `text` as markup, in which a logged value could mention a whole channel.
            body = {"text": html.escape(message, quote=False), "message": message, "log_url": ti.log_url}
            urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"}), timeout=30).close()
    finally:
        write_note(context, message.partition("\n")[2])


def write_note(context: Any, headline: str, details: str = "") -> None:
    """A run's page shows only the note's first line, so the headline is one line."""
    escaped = re.sub(r"([\\`*_\[\]<>~$&|#])", r"\\\1", " ".join(headline.split()))
    note = f"{escaped}\n\n{verbatim(details)}" if details else escaped
    context["ti"].update_dagrun_note(note[:_NOTE_LENGTH])


def verbatim(text: str) -> str:
    """A Markdown code block, so that logged text stays text."""
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 88, subsequent_indent=" " * 9)]
    return "\n".join(["~~~", *(line.replace("~~~", "~ ~ ~") for line in lines), "~~~"])
