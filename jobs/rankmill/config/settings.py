"""rankmill.toml as a whole, and how it is read."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ByteSize, Field, ValidationError

from rankmill.config.base import Section, Span, duration, explain
from rankmill.config.debias import DebiasSettings
from rankmill.config.gates import GateSettings
from rankmill.config.logs import LabelSettings, ListSettings, LogSettings
from rankmill.config.model import ModelSettings, NeuralSettings
from rankmill.config.operations import AirflowSettings, RetentionSettings
from rankmill.config.promotion import CanarySettings, PromotionSettings
from rankmill.config.serving import DiversitySettings, ServingSettings
from rankmill.errors import ConfigError

FILE_NAME = "rankmill.toml"

_SPARK_LOG_SETTINGS = Path(__file__).parent.parent / "spark" / "log4j2.properties"
# The driver's JVM only schedules, so a quick start matters more than its peak speed.
DRIVER_JAVA_OPTIONS = (
    f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dlog4j2.configurationFile={_SPARK_LOG_SETTINGS.as_uri()}"
)


class WindowSettings(Section):
    train: Span = duration("30d")
    valid: Span = duration("7d")
    append: Span = duration("6h")
    append_compare: Span = duration("24h")
    min_append_lists: int = Field(default=20, ge=1)


class SparkSettings(Section):
    master: str = "local[*]"
    conf: dict[str, str] = {}
    task_rows: int = Field(default=1_000_000, ge=1)
    broadcast_limit: ByteSize = Field(default="4GB")  # type: ignore[assignment]


class StoreSettings(Section):
    url: str = ".rankmill/store"


class MlflowSettings(Section):
    tracking_uri: str | None = None
    ui_url: str | None = None  # where a reviewer's browser finds MLflow, if not at `tracking_uri`


class Settings(Section):
    logs: LogSettings = LogSettings()
    lists: ListSettings = ListSettings()
    labels: LabelSettings = LabelSettings()
    windows: WindowSettings = WindowSettings()
    gates: GateSettings = GateSettings()
    debias: DebiasSettings = DebiasSettings()
    model: ModelSettings = ModelSettings()
    neural: NeuralSettings = NeuralSettings()
    promotion: PromotionSettings = PromotionSettings()
    canary: CanarySettings = CanarySettings()
    serving: ServingSettings = ServingSettings()
    diversity: DiversitySettings = DiversitySettings()
    spark: SparkSettings = SparkSettings()
    store: StoreSettings = StoreSettings()
    mlflow: MlflowSettings = MlflowSettings()
    airflow: AirflowSettings = AirflowSettings()
    retention: RetentionSettings = RetentionSettings()


def load_settings(project: Path, overrides: Sequence[str] = ()) -> Settings:
    """Each override is `KEY=VALUE`, with a dotted key and a TOML value or bare text."""
    path = project / FILE_NAME
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Name a project with --project, or make one: rankmill init") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise ConfigError(f"{path}: {error}") from None
    overridden = [_override(values, override) for override in overrides]
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in problem["loc"])
            place = "--set" if any(f"{given}.".startswith(f"{key}.") for given in overridden) else path
            problems.append(f"{place}: {key}: {explain(Settings, problem)}")
        raise ConfigError("\n".join(problems)) from None


def _override(values: dict[str, Any], override: str) -> str:
    key, has_value, written = (part.strip() for part in override.partition("="))
    if not has_value:
        raise ConfigError(f"--set {override}: write KEY=VALUE, like --set model.trees=100")
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written
    *tables, name = key.split(".")
    if tables[:2] == ["spark", "conf"]:  # Spark's own keys have dots
        tables, name, value = tables[:2], key.removeprefix("spark.conf."), written
    if tables[:2] == ["labels", "events"] and isinstance(values.setdefault("labels", {}), dict):
        values["labels"].setdefault("events", LabelSettings().model_dump()["events"])  # change one, keep the rest
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise ConfigError(f"--set {key}: {table} is a value, not a table")
    values[name] = value
    return key
