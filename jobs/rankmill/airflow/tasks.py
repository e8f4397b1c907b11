"""The tasks that run rankmill commands."""

from collections.abc import Callable
from functools import partial
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import BaseOperator, SkipMixin

from rankmill.airflow.alerts import write_note
from rankmill.airflow.commands import MAIN, ProjectSparkHook, call, headline, run_plainly, spark_options, stop_children
from rankmill.project import Project


class Command:
    """What a task runs. Once `goes_on(context, values)` says no, no later task starts a process."""

    def __init__(
        self,
        project: Project,
        arguments: Callable[[Any], list[str]],
        goes_on: Callable[[Any, dict[str, Any]], bool] = lambda context, values: False,
        afterword: str = "",
    ) -> None:
        self.project, self.arguments, self._goes_on, self._afterword = project, arguments, goes_on, afterword

    def run(self, task: Any, context: Any, launch: Callable[[list[str]], None]) -> None:
        reply = call(self.project, launch, task.application_args)
        context["ti"].xcom_push("return_value", reply["values"] | {"summary": reply["text"]})
        goes_on = self._goes_on(context, reply["values"])
        if reply["values"].get("outcome"):
            write_note(context, headline(reply["values"]), reply["text"])
        elif not goes_on:
            write_note(context, f"{reply['text']} {self._afterword}")
        if not goes_on and task.downstream_list:
            task.skip(ti=context["ti"], tasks=task.downstream_list)


class _RunsCommand:
    command: Command
    template_fields = ("application_args",)
    inherits_from_skipmixin = True

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        """Without Jinja, so that no run id or name can be read as a template."""
        self.application_args = self.command.arguments(context)

    def on_kill(self) -> None:
        stop_children()


class SparkTask(_RunsCommand, SparkSubmitOperator, SkipMixin):
    def __init__(self, *, command: Command, task_id: str, **options: Any) -> None:
        super().__init__(task_id=task_id, application=MAIN, **spark_options(command.project, task_id), **options)
        self.command = command

    def execute(self, context: Any) -> None:
        project = self.command.project
        self.command.run(self, context, ProjectSparkHook(project, **spark_options(project, self.task_id)).run)


class PythonTask(_RunsCommand, BaseOperator, SkipMixin):
    def __init__(self, *, command: Command, **options: Any) -> None:
        super().__init__(**options)
        self.command, self.application_args = command, []

    def execute(self, context: Any) -> None:
        self.command.run(self, context, partial(run_plainly, self.command.project))


class Approval(HITLOperator):
    """Ends with no answer when its time runs out. A default answer would be shown as the recommended button."""

    def execute_complete(self, context: Any, event: dict[str, Any]) -> Any:
        return None if event.get("error_type") == "timeout" else super().execute_complete(context, event)
