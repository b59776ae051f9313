"""Tests of the console in Chromium against real nodes, which `console:=true` starts once for all of them."""

import json
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect

from console_rig import PASSWORD, read_alarm, write_accounts
from fixed_box_bundle import write_fixed_box_bundle
from grid_perception.journal.database import open_journal
from ros_rig import create_image_message, get_parent_pids, open_rig, wait_until
from synthetic_images import render_red_boxes

NAMESPACE = "robot"


@pytest.fixture(scope="module")
def robot(browser, tmp_path_factory):
    """Yield a running robot whose camera is mounted on its side, and always shows one bare head."""
    directory = tmp_path_factory.mktemp("robot")
    with open_rig(directory) as rig:
        profile = {
            "detectors": ["safety"],
            "models": {"safety": {"model": str(write_fixed_box_bundle(directory / "model"))}},
        }
        accounts = write_accounts(directory / "accounts.json", li="operator", wang="operator", guest="viewer")
        # The console gets none of the other nodes' parameters from this file.
        parameters = {
            "console": {
                "port": 0,
                "accounts": accounts,
                "video_rate_hz": 1.0,
                "video_uses_idle_cpu_only": False,
            },
            "safety_detector": {"camera_topic": "front", "rotation_deg": 90, "camera_timeout_s": 3600.0},
            "alarm_node": {"data_dir": str(directory / "journal")},
        }
        sections = {
            f"/{NAMESPACE}/{name}": {"ros__parameters": values} for name, values in parameters.items()
        }
        (directory / "profile.yaml").write_text(json.dumps(profile))
        (directory / "parameters.yaml").write_text(json.dumps(sections))
        diagnostics = rig.monitor_diagnostics(f"{NAMESPACE}/console")
        process = rig.run_profile(
            directory / "profile.yaml",
            console="true",
            data_dir="",
            namespace=NAMESPACE,
            params_file=directory / "parameters.yaml",
        )

        def create_frame(index):
            return create_image_message(render_red_boxes(seed=index), time.time_ns())

        with rig.stream_messages(rig.create_camera(f"/{NAMESPACE}/front"), create_frame, period_s=0.3):
            diagnostics.wait_for_key("url")
            yield SimpleNamespace(
                url=diagnostics.get_value("url"),
                diagnostics=diagnostics,
                process=process,
                data_dir=directory / "journal",
            )


def log_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    return page


def find_helmet_row(page):
    return page.locator(".alarm-table tbody tr", has_text="A person has no helmet").first


def find_node_pid(robot, executable):
    child_pids = [pid for pid, parent_pid in get_parent_pids().items() if parent_pid == robot.process.pid]
    return next(pid for pid in child_pids if f"\0{executable}\0" in Path(f"/proc/{pid}/cmdline").read_text())


def test_viewer_logs_in_and_sees_all_screens_with_video_only_on_demand(robot, open_page):
    page = log_in(open_page(robot.url), "guest", "wrong password")
    expect(page.get_by_role("alert")).to_have_text("The name or the password is wrong.")
    log_in(page, "guest")
    expect(find_helmet_row(page).locator(".is-loaded")).to_be_visible()
    expect(page.locator(".alarm-table .action button")).to_have_count(0)
    assert robot.diagnostics.get_value("encoded_frames") == 0

    page.get_by_role("link", name="Live").click()
    expect(page.locator(".node-card h3")).to_contain_text(["Safety detector (robot)", "Alarm node (robot)"])
    expect(page.locator(".camera-picture .box.abnormal")).to_contain_text("No helmet")
    image_size = page.get_by_alt_text("/robot/front").evaluate(
        "image => [image.naturalWidth, image.naturalHeight]"
    )
    assert image_size == [240, 320]
    assert page.locator(".camera-picture .outline").get_attribute("x") == "60"

    page.get_by_role("link", name="Site").click()
    expect(page.get_by_text("Alarms that are not on the map")).to_be_visible()
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".review-form h2")).to_have_text("A person has no helmet")
    expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
    wait_until(lambda: robot.diagnostics.get_value("watched_cameras") == 0, "the camera subscription to end")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_two_operators_act_on_one_alarm_across_node_restart(robot, open_page):
    first_page, second_page = (log_in(open_page(robot.url), name) for name in ("li", "wang"))
    for page, action in ((first_page, "Acknowledge"), (second_page, "Shelve")):
        find_helmet_row(page).get_by_role("checkbox").check()
        page.locator(".selection-bar").get_by_role("button", name=action).click()
        page.get_by_label("Note").fill(f"{action} note")
    alarm_id = first_page.locator(".target-list code").inner_text()
    first_page.keyboard.press("Enter")
    expect(first_page.get_by_role("dialog")).to_be_hidden()
    second_page.keyboard.press("Enter")
    expect(second_page.get_by_role("dialog")).to_contain_text(f"li has just changed {alarm_id}")
    expect(second_page.get_by_label("Note")).to_have_value("Shelve note")
    assert read_alarm(robot.data_dir, alarm_id).user == "li"

    # While the supervisor is stopped, it cannot respawn the node.
    silence_banner = first_page.locator(".banner.error", has_text="Alarm node")
    robot.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(find_node_pid(robot, "alarm_node"), signal.SIGKILL)
        expect(silence_banner).to_be_visible()
    finally:
        robot.process.send_signal(signal.SIGCONT)
    expect(silence_banner).to_be_hidden()

    second_page.keyboard.press("Enter")
    expect(second_page.get_by_role("dialog")).to_be_hidden()
    first_page.get_by_role("button", name="Suppressed").click()
    expect(find_helmet_row(first_page)).to_contain_text("Shelve note")
    with open_journal(robot.data_dir) as journal:
        actions = {(event.event, event.alarm.user) for _, event in journal.read_alarm_events(alarm_id)}
    assert {("acknowledged", "li"), ("shelved", "wang")} <= actions
