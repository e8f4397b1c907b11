import json
from pathlib import Path

import pytest

from support import servers

pytestmark = pytest.mark.skipif(not servers.compose_command(), reason="Docker Compose is not installed")

PASSWORDS = {"POSTGRES_PASSWORD": "one", "AIRFLOW_ADMIN_PASSWORD": "two"}


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    refused = servers.compose_config(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert refused.returncode
    assert f"set {missing}" in refused.stderr


def test_services_are_checked_kept_and_published_on_loopback():
    resolved = servers.compose_config(**PASSWORDS)
    assert not resolved.returncode, resolved.stderr
    services = json.loads(resolved.stdout)["services"]

    assert {name for name, service in services.items() if "healthcheck" not in service} == {"airflow-init"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for service in services.values():
        assert all(mount["type"] == "volume" or mount["read_only"] for mount in service.get("volumes", ()))
        assert "build" not in service or Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
    driver, executor = (
        {(m["source"], m["target"]) for m in services[name]["volumes"]}
        for name in ("airflow-scheduler", "spark-worker")
    )
    assert ("state", "/srv/rankmill/.rankmill") in executor <= driver
