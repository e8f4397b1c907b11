"""Drives Airflow's and MLflow's pages in Chromium, as a reviewer would, and saves the runbook's screenshots.

It starts a backfill with `train`, approves a model, opens its report, and waits for the backfill to finish.
Needs `chromium` on the PATH and the `playwright` package. Usage: drive_uis.py FOLDER_FOR_SCREENSHOTS
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from rankmill.cli.runs import describe
from rankmill.project import Project
from rankmill.simulator import Shop, simulate
from rankmill.steps.approval import report_url
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR, format_time

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import servers

TODAY = time.time_ns() // 1000 // DAY * DAY
SHOP = Shop(opens=TODAY - 4 * DAY, lists_per_day=4_000, items=400, queries=40, users=1_500)
CUTOFF = TODAY - 10 * HOUR
SETTINGS = ["model.trees=30", "model.append_trees=6"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def prepare(root: Path) -> dict:
    """A champion, and an append that awaits review. Gives the request that the hourly DAG would make."""
    write_project(root)
    simulate(SHOP, root / "logs", root / "truth", SHOP.opens, CUTOFF + HOUR)
    run_all(Workspace(Project.load(root, SETTINGS)), "daily", CUTOFF)
    review = ["promotion.policy=review", "promotion.confidence=1"]
    run = run_all(Workspace(Project.load(root, [*SETTINGS, *review])), "hourly", CUTOFF + HOUR)
    assert run.outcome == "awaiting_review", run.reason
    return {"version": run.version, "summary": describe(run)}


def log_in(page: Page, up: servers.Up) -> None:
    page.goto(up.facts["airflow"])
    page.locator("[name=username]").fill(up.facts["user"])
    page.locator("[name=password]").fill(up.facts["password"])
    page.locator("[type=submit]").click()
    page.get_by_text("Dags").first.wait_for()


def start_backfill(page: Page, up: servers.Up, shots: Path) -> None:
    page.goto(f"{up.facts['airflow']}/dags/shop_daily")
    page.get_by_test_id("trigger-dag-button").click()
    page.get_by_text("Run this Dag for a range of dates").click()
    for _ in ("From", "To"):
        page.get_by_text("Select date and time").first.click()
        page.locator("[placeholder='YYYY/MM/DD']:visible").fill(format_time(TODAY - 2 * DAY)[:10].replace("-", "/"))
        page.locator("[placeholder='HH:mm']:visible").fill("00:00")
        page.get_by_text("Date Range").click()
        page.locator("[placeholder='HH:mm']:visible").wait_for(state="detached")
    page.get_by_text("1 run will be triggered").wait_for()
    page.locator("[data-scope=switch][data-part=control]").last.click()
    page.get_by_text("Override parameters on existing runs", exact=True).click()
    page.get_by_role("button", name="Run Backfill").scroll_into_view_if_needed()
    page.screenshot(path=shots / "airflow-backfill-form.png")
    page.get_by_role("button", name="Run Backfill").click()


def approve(page: Page, up: servers.Up, shots: Path) -> None:
    page.goto(f"{up.facts['airflow']}/dags/shop_review/runs/version_2/tasks/approval/required_actions")
    link = page.get_by_role("link", name="Open the version's report in MLflow").get_attribute("href")
    page.screenshot(path=shots / "airflow-approval.png")
    report = page.context.new_page()
    report.goto(link)
    report.frame_locator("iframe").get_by_text("Propensity").first.wait_for()
    report.get_by_role("button", name="Close").last.click()  # the panel that MLflow opens on a first visit
    report.wait_for_timeout(1000)
    report.screenshot(path=shots / "mlflow-report.png")
    page.get_by_test_id("hitl-option-Approve").click()
    assert up.airflow.ended("shop_review", "manual")["state"] == "success"
    report.goto(f"{up.facts['mlflow']}/#/models/rankmill")
    report.get_by_role("row").filter(has_text="Version 2").get_by_text("champion", exact=False).first.wait_for()


def watch_backfill(page: Page, up: servers.Up, shots: Path) -> None:
    run = up.airflow.ended("shop_daily", "backfill")
    assert run["state"] == "success", run["note"]
    page.goto(f"{up.facts['airflow']}/dags/shop_daily/runs/{run['dag_run_id']}")
    page.get_by_text("Version 3. Registered").first.wait_for()
    page.screenshot(path=shots / "airflow-backfill.png")


def main(root: Path, shots: Path) -> None:
    request = prepare(root)
    with servers.up(root, "--no-schedule", settings=SETTINGS) as up, sync_playwright() as playwright:
        space = Workspace(Project.load(root, [f"mlflow.ui_url={up.facts['mlflow']}"]))
        request["url"] = report_url(space.project, space.registry, request["version"])
        up.airflow("POST", "dags/shop_review/dagRuns", dag_run_id="version_2", logical_date=None, conf=request)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        context = browser.new_context(viewport={"width": 1400, "height": 860}, timezone_id="UTC")
        context.route(lambda url: url.startswith("http") and "//127.0.0.1:" not in url, lambda route: route.abort())
        context.set_default_timeout(60_000)
        page = context.new_page()
        log_in(page, up)
        for act in (start_backfill, approve, watch_backfill):
            act(page, up, shots)
        assert [version.status for version in space.registry.versions()] == ["promoted", "promoted", "as_of"]
        assert space.registry.champion().number == 2


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder, "shop"), Path(sys.argv[1]))
