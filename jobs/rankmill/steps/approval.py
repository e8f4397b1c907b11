"""Applies the answer to a request for review."""

from rankmill.project import Project
from rankmill.registry import Registry
from rankmill.steps.promote import crown


def review(project: Project, number: int, *, approve: bool, why: str = "") -> tuple[str, str]:
    """Gives the version's status and a sentence. An answer that comes after the matter was settled changes nothing."""
    registry = Registry(project)
    with project.lock("promotion"):
        version, champion = registry.get(number), registry.champion()
        if version.status != "awaiting_review":
            status = version.status.replace("_", " ")
            return version.status, f"Version {number} is already {status}, so nothing was changed."
        if champion and champion.number == number:
            approve, why = True, "It was made champion in MLflow."
        if approve:
            crown(registry, version, registry.history(), automatic=False)
        status, default = ("promoted", "Approved in review.") if approve else ("rejected", "Rejected in review.")
        registry.settle(version, status, f"{why or default} {version.reason}")
    return status, f"Version {number} is {'the champion' if approve else 'rejected'}. {why}".strip()


def report_url(project: Project, registry: Registry, number: int) -> str | None:
    """None where no MLflow server is known."""
    address = project.settings.mlflow.ui_url or registry.uri
    if not address.startswith(("http://", "https://")):
        return None
    run = registry.client.get_run(registry.get(number).run_id).info
    page = f"experiments/{run.experiment_id}/runs/{run.run_id}/artifacts/report.html"
    return f"{address.rstrip('/')}/#/{page}?workflowType=machine_learning"
