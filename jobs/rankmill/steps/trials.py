"""A daily run's training set and holdout, on which models are tried and none is registered."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rankmill.config.settings import Settings
from rankmill.errors import RankmillError
from rankmill.models.ranker import Fitted, Ranker
from rankmill.steps.fit import retrain
from rankmill.steps.pipeline import discard, run_all
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import TrainingSet, read_holdout


class Blocked(RankmillError):
    """The run ended before there was a training set."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.reason)
        self.run = run


class Trials:
    def __init__(self, space: Workspace, run: Run) -> None:
        assert run.card
        self.space, self.run, self.card = space, run, run.card
        self.training, self.holdout = (
            TrainingSet(space.scratch(run)),
            read_holdout(space.scratch(run), run.card.holdout),
        )

    def fit(self, changes: Mapping[str, Mapping[str, Any]], *, refit: bool) -> tuple[Ranker, Fitted]:
        """With these settings changed, by table."""
        settings: Settings = self.space.settings
        for name, own in changes.items():
            values = getattr(settings, name).model_dump()
            values |= {key: values[key] | value if isinstance(value, dict) else value for key, value in own.items()}
            settings = settings.model_copy(update={name: type(getattr(settings, name))(**values)})
        return retrain(self.space.cluster, self.training, self.run.valid_from, self.card, settings, refit=refit)

    def publish(self, run_id: str, name: str, page: str, out: Path | None) -> None:
        """A page goes among the MLflow run's artifacts, and to `out` too."""
        with TemporaryDirectory() as folder:
            Path(folder, name).write_text(page, encoding="utf-8")
            self.space.registry.log_files(run_id, Path(folder))
        if out:
            out.write_text(page, encoding="utf-8")


@contextmanager
def trials_at(space: Workspace, at: int | None) -> Iterator[Trials]:
    run = run_all(space, "daily", at, as_of_only=True, until="train")
    try:
        if run.outcome:
            raise Blocked(run)
        yield Trials(space, run)
    finally:
        discard(space, run)
