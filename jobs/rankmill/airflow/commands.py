"""Runs a rankmill command for a task, through spark-submit or plain Python, and reads its reply."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException

from rankmill.config.operations import OVERRIDES_VARIABLE
from rankmill.config.settings import DRIVER_JAVA_OPTIONS
from rankmill.project import Project

MAIN = str(Path(__file__).parent.parent / "__main__.py")


def overrides() -> list[str]:
    return json.loads(os.environ.get(OVERRIDES_VARIABLE, "[]"))


def dag_id_of(project: Project, role: str) -> str:
    name = project.settings.airflow.name or re.sub(r"[^\w-]", "_", project.root.name)
    return f"{name}_{role}"


def python_of(project: Project) -> str:
    named = project.settings.airflow.python
    return project.resolve(named) if named else sys.executable


def spark_options(project: Project, name: str) -> dict[str, Any]:
    """For the Spark provider: what a direct run sets before the JVM starts. The rest is set by the step itself."""
    python = python_of(project)
    conf = {"spark.driver.extraJavaOptions": DRIVER_JAVA_OPTIONS, "spark.pyspark.driver.python": python}
    return {
        "conn_id": project.settings.airflow.spark_connection,
        "name": f"rankmill {name}",
        "conf": conf | {"spark.pyspark.python": python} | project.settings.spark.conf,
        "spark_binary": shutil.which("spark-submit", path=Path(python).parent),
        "deploy_mode": "client",  # the driver takes the project's locks, and leaves its reply on this machine
    }


class ProjectSparkHook(SparkSubmitHook):
    """Where the connection does not exist the provider would assume YARN; this takes the project's `spark.master`."""

    _conn_id: str

    def __init__(self, project: Project, **options: Any) -> None:
        self._project = project
        super().__init__(**options)

    def _resolve_connection(self) -> dict[str, Any]:
        try:
            self.get_connection(self._conn_id)
        except AirflowNotFoundException:
            self._conn_id = ""
        return super()._resolve_connection()

    def get_connection(self, conn_id: str) -> Any:
        if conn_id:
            return super().get_connection(conn_id)
        return Connection(conn_id="rankmill.toml", conn_type="spark", host=self._project.settings.spark.master)

    def run(self, arguments: Sequence[str]) -> None:
        self._application_args = list(arguments)
        environment = {**os.environ, "PYSPARK_DRIVER_PYTHON": python_of(self._project)}
        if self._connection["master"].startswith("local"):
            environment.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        self.submit(MAIN, env=environment, cwd=self._project.root)


def run_plainly(project: Project, arguments: Sequence[str]) -> None:
    subprocess.run([python_of(project), MAIN, *arguments], cwd=project.root, stderr=subprocess.STDOUT, check=True)


def call(project: Project, launch: Callable[[list[str]], None], arguments: Sequence[str]) -> dict[str, Any]:
    """Gives the command's `values` and `text`. Only a fault that may pass, or a death, raises what Airflow retries."""
    if not shutil.which(python_of(project)):
        raise AirflowFailException(f"airflow.python is {python_of(project)}, which cannot be run")
    with TemporaryDirectory() as folder:
        path, cause = Path(folder, "reply.json"), None
        common = [f"--project={project.root}", *(f"--set={override}" for override in overrides()), f"--reply-to={path}"]
        try:
            launch([*arguments, *common])
        except (AirflowException, subprocess.CalledProcessError) as error:
            cause = error
        except BaseException:  # a time-out
            stop_children()
            raise
        if not path.exists():
            raise AirflowException(f"rankmill {arguments[0]} ended without a reply: {cause}")
        reply = json.loads(path.read_text(encoding="utf-8"))
    if reply["failed"]:
        values = reply.get("values", {})
        message = "\n".join([headline(values), *values["notes"]]) if "outcome" in values else reply["text"]
        raise (AirflowException if reply["may_pass"] else AirflowFailException)(message)
    return reply


def headline(run: dict[str, Any]) -> str:
    outcome = "Registered" if run["outcome"] == "as_of" else run["outcome"].replace("_", " ").capitalize()
    outcome = "Canary" if run["canary"] else outcome
    return f"Version {run['version']}. {outcome}: {run['reason']}" if run["version"] else f"{outcome}: {run['reason']}"


def stop_children() -> None:
    """The provider ends only the JVM, which would leave the Python driver running and holding the project's locks."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
