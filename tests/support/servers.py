"""Real servers on loopback, for the length of a `with` block."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

REPOSITORY = Path(__file__).parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=900):
    """The first true answer. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return answer


def postgres_programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres(user, password, databases, port=None):
    """Gives its port."""
    port, programs = port or free_port(), postgres_programs()
    owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def run(program, *arguments):
        environment = os.environ | {"PGPASSWORD": password}
        subprocess.run([programs / program, *arguments], user=owner, cwd=folder, env=environment, check=True)

    with TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)
        Path(folder, "password").write_text(password)
        run("initdb", "--no-sync", "-E", "UTF8", "-U", user, "--pwfile=password", "--auth=scram-sha-256", "data")
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}")
        try:
            for name in databases:
                run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", user, name)
            yield port
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


class Airflow:
    """Its REST API, as the UI uses it."""

    def __init__(self, address, user, password):
        self.client = httpx.Client(base_url=address, timeout=120, trust_env=False)
        token = self.client.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        self.client.headers["Authorization"] = f"Bearer {token}"

    def __call__(self, method, path, **body):
        reply = self.client.request(method, f"/api/v2/{path}", json=body or None)
        assert reply.is_success, reply.text
        return reply.json()

    def runs(self, dag):
        return self("GET", f"dags/{dag}/dagRuns")["dag_runs"]

    def ended(self, dag, run_type):
        def ended():
            runs = [run for run in self.runs(dag) if run["run_type"] == run_type]
            return runs and runs[0]["state"] in ("success", "failed") and runs[0]

        return eventually(ended)

    def tasks(self, run):
        found = self("GET", f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found}


class Up:
    def __init__(self, process, errors):
        self.process, self.errors = process, errors
        line = process.stdout.readline()
        assert line, errors.read_text()
        self.facts = json.loads(line)
        self.airflow = Airflow(self.facts["airflow"], self.facts["user"], self.facts["password"])

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)


@contextmanager
def up(root, *options, settings=()):
    command = [sys.executable, "-m", "rankmill", "up", "--project", root, "--json", "--airflow-port=0"]
    command += ["--mlflow-port=0", *options, *(f"--set={setting}" for setting in settings)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK")}
    errors = root / "up.log"
    with (
        errors.open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as child,
    ):
        try:
            yield Up(child, errors)
        finally:
            child.terminate()


def compose_command():
    own = REPOSITORY / ".tools/compose/bin/docker-compose"
    if own.exists():
        return [own]
    works = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    return ["docker", "compose"] if works else None


def compose_config(**variables):
    """docker-compose.yml as Compose resolves it, which needs no engine."""
    command = [*compose_command(), "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
