"""Which processes `rankmill up` runs, and with what settings."""

import importlib.util
import json
import logging
import os
import secrets
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock, Timeout

from rankmill.config.operations import OVERRIDES_VARIABLE
from rankmill.errors import ConfigError
from rankmill.project import Project
from rankmill.registry import Registry
from rankmill.services import shop_feed
from rankmill.services.supervisor import Service, supervise

log = logging.getLogger(__name__)

_HOST, _USER = "127.0.0.1", "admin"
# An Airflow that the user's shell points at must not be migrated or read.
_NOT_INHERITED = ("AIRFLOW_CONFIG", "AIRFLOW__DATABASE__", "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE", "AIRFLOW__API__")


@dataclass(frozen=True)
class Options:
    airflow_port: int
    mlflow_port: int
    database: str | None  # Airflow's
    schedule: bool
    overrides: Sequence[str]


def up(project: Project, options: Options, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Runs until it is interrupted. `on_ready` is given the addresses and the login."""
    if not importlib.util.find_spec("airflow"):
        raise ConfigError("`rankmill up` needs Airflow: run `make setup`, or install rankmill's `airflow` extra")
    if not any((project.root / "dags").glob("*.py")):
        raise ConfigError(f"{project.root / 'dags'} has no DAG files; copy those that `rankmill init` writes")
    if options.database and not options.database.startswith(("postgresql:", "postgresql+", "postgres:")):
        raise ConfigError("--database takes a PostgreSQL URL, like postgresql://user@host/airflow")
    if options.database == project.tracking_uri:
        raise ConfigError("Airflow and MLflow each need a database of their own, as their tables' names clash")
    home = project.home / "airflow"
    (home / "services").mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)  # it holds Airflow's keys
    try:
        lock = FileLock(project.home / "locks" / "up.lock").acquire(blocking=False)
    except Timeout:
        raise ConfigError(f"`rankmill up` is already running on {project.root}") from None
    with lock:
        _run(project, options, home, on_ready)


def _run(project: Project, options: Options, home: Path, on_ready: Callable[[dict[str, str]], None]) -> None:
    overrides = list(options.overrides)
    if is_demo := shop_feed.is_demo(project.root):  # its models must stay out of a real registry
        overrides.insert(0, f"mlflow.tracking_uri={project.settings.mlflow.tracking_uri or project.own_registry}")
        project = Project.load(project.root, overrides)
    has_server = project.tracking_uri.startswith(("http", "databricks"))
    with socket.socket() as first, socket.socket() as second:
        airflow_port = _claim(first, options.airflow_port, "--airflow-port")
        mlflow_port = None if has_server else _claim(second, options.mlflow_port, "--mlflow-port")
    log.info("preparing the databases")
    registry = Registry(project)
    mlflow_url = registry.uri if has_server else f"http://{_HOST}:{mlflow_port}"
    if not has_server:
        overrides.append(f"mlflow.ui_url={mlflow_url}")
    environment = _airflow_environment(project, options, home, airflow_port) | {
        OVERRIDES_VARIABLE: json.dumps(overrides)
    }
    password = _password(Path(environment["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"]))

    def service(name: str, *command: str, is_healthy: Callable[[], bool | None] = lambda: True) -> Service:
        log_file = home / "services" / f"{name.lower().replace(' ', '-')}.log"
        return Service(name, [sys.executable, "-m", *command], environment, log_file, is_healthy)

    service("Airflow migration", "airflow", "db", "migrate").run_once()
    service("Airflow DAG import", "airflow", "dags", "reserialize").run_once()
    health = partial(_airflow_health, airflow_port)
    services = [
        service("Airflow API server", "airflow", "api-server", is_healthy=lambda: bool(health("metadatabase"))),
        service(
            "Airflow scheduler", "airflow", "scheduler", "--skip-serve-logs", is_healthy=partial(health, "scheduler")
        ),
        service("Airflow DAG processor", "airflow", "dag-processor", is_healthy=partial(health, "dag_processor")),
        service(
            "Airflow triggerer", "airflow", "triggerer", "--skip-serve-logs", is_healthy=partial(health, "triggerer")
        ),
    ]
    services[1].after = services[0]  # a task fails if it cannot reach the API
    if mlflow_port:
        server = ("mlflow", "server", f"--host={_HOST}", f"--port={mlflow_port}", "--workers=1", "--no-serve-artifacts")
        services.append(service("MLflow", *server, is_healthy=lambda: _get(mlflow_port, "/health") is not None))
        services[-1].environment = environment | {
            "MLFLOW_BACKEND_STORE_URI": project.tracking_uri,  # on the command line, `ps` would show a password
            "MLFLOW_DEFAULT_ARTIFACT_ROOT": str(project.home / "artifacts"),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # it would take 1.5 GB more
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
        }
    if is_demo:
        log.info("simulating the demo shop's logs up to this hour")
        shop_feed.catch_up(project.root)
        services.append(service("Demo shop", shop_feed.__name__, str(project.root)))
    log.info("starting %s", ", ".join(service.name for service in services))
    facts = {"airflow": f"http://{_HOST}:{airflow_port}", "user": _USER, "password": password, "mlflow": mlflow_url}
    supervise(services, lambda: on_ready(facts | {"logs": str(home / "services")}))


def _airflow_environment(project: Project, options: Options, home: Path, port: int) -> dict[str, str]:
    address = f"http://{_HOST}:{port}"
    # SQLite gives up on a lock after 5 seconds by default, and that ends the scheduler.
    database = options.database or f"sqlite:///{home / 'airflow.db'}?timeout=120"
    adjustable = {
        "CORE__PARALLELISM": "4",  # a task is a Spark driver
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "30",  # soon retry what a restarted scheduler was running
        "DAG_PROCESSOR__PARSING_PROCESSES": "1",
    }
    fixed = {
        "CORE__DAGS_FOLDER": str(project.root / "dags"),
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__EXECUTOR": "LocalExecutor",
        "CORE__AUTH_MANAGER": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{_USER}:admin",
        "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "false",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "CORE__EXECUTION_API_SERVER_URL": f"{address}/execution/",
        "DATABASE__SQL_ALCHEMY_CONN": database,
        "API__HOST": _HOST,
        "API__PORT": str(port),
        "API__BASE_URL": address,
        "API__INSTANCE_NAME": f"rankmill: {project.root.name}",
        "SCHEDULER__USE_JOB_SCHEDULE": str(options.schedule),
    }
    return {
        **{f"AIRFLOW__{name}": value for name, value in adjustable.items()},
        **{name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)},
        **{f"AIRFLOW__{name}": value for name, value in fixed.items()},
        "AIRFLOW_HOME": str(home),
        "PYTHONUNBUFFERED": "1",
        "no_proxy": ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), _HOST])),
    }


def _claim(probe: socket.socket, port: int, option: str) -> int:
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        probe.bind((_HOST, port))
        probe.listen()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"port {port} cannot be used ({error}); name another with {option}, or 0 for any") from None
    return probe.getsockname()[1]


def _password(path: Path) -> str:
    if not path.exists():
        path.touch(0o600)
        path.write_text(json.dumps({_USER: secrets.token_hex(12)}))
    return json.loads(path.read_text())[_USER]


def _airflow_health(port: int, part: str) -> bool | None:
    body = _get(port, "/api/v2/monitor/health")
    return None if body is None else json.loads(body)[part]["status"] == "healthy"


def _get(port: int, path: str) -> bytes | None:
    connection = HTTPConnection(_HOST, port, timeout=10)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.read() if reply.status == 200 else None
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()
