"""Tests of the console's screens in Chromium, on prepared journals."""

import re
import time
import zipfile
from urllib.parse import urlsplit

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect

from alarm_driver import FakeDetection, make_observation, make_two_station_site
from console_rig import (
    BOX,
    FakeImage,
    InvertingAnonymizer,
    create_alarm,
    open_console,
    read_alarm,
    write_journal,
)
from grid_perception.alarms.records import AssetResult, Subject
from grid_perception.console.live_view import LiveCamera, LiveView
from grid_perception.console.node_health import NodeHealth, NodeStatus
from grid_perception.core.frame import Frame
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import open_journal
from grid_perception.journal.reviews import read_reviews
from ros_rig import wait_until
from synthetic_images import render_red_boxes

MARKUP = '<img src="x"><b>Q1</b>'
ROWS = ".alarm-table tbody tr"
COUNT_TONES_SCRIPT = """() => {
    window.toneCount = 0;
    OscillatorNode.prototype.start = () => window.toneCount++;
    OscillatorNode.prototype.stop = () => {};
}"""


def test_alarms_are_filtered_selected_and_shelved_by_keyboard(tmp_path, open_page):
    alarms = [create_alarm(1, message=MARKUP), create_alarm(2), create_alarm(3, "fuse_open")]
    with open_console(write_journal(tmp_path, alarms)) as client:
        page = open_page(client.url)
        expect(page.locator(f"{ROWS} strong").first).to_have_text(MARKUP)
        expect(page.locator(".thumbnail .is-loaded")).to_have_count(3)
        expect(page.get_by_text("No alarm node is writing")).to_be_visible()
        for key in ("ArrowDown", "x", "ArrowDown", "x", "s"):
            page.keyboard.press(key)
        page.keyboard.type(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(ROWS)).to_contain_text(["alarm-3"])
        expect(page.locator(ROWS)).to_have_count(1)
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert [read_alarm(tmp_path, f"alarm-{number}").note for number in (1, 2, 3)] == [MARKUP, MARKUP, ""]

        page.get_by_role("button", name="Suppressed").click()
        expect(page.locator(f"{ROWS} .state")).to_contain_text(["Shelved", "Shelved"])
        page.get_by_role("searchbox").fill("alarm-2")
        expect(page.locator(ROWS)).to_have_count(1)
        page.locator(".alarm-link").click()
        expect(page.locator(".history q")).to_have_text(MARKUP)
        assert page.locator("b").count() == 0


def test_new_high_priority_alarm_sounds_and_failed_action_keeps_note(tmp_path, open_page):
    with open_console(write_journal(tmp_path)) as client:
        page = open_page(client.url)
        page.get_by_text("No current alarms").click()  # A gesture, which allows sound.
        expect(page.get_by_role("button", name="Turn the sound off")).to_be_visible()
        page.evaluate(COUNT_TONES_SCRIPT)
        write_journal(tmp_path, [create_alarm(1)])
        page.get_by_role("button", name="Silence").click()
        assert page.evaluate("window.toneCount") > 0
        expect(page.get_by_role("button", name="Turn the sound off")).to_be_visible()
        page.get_by_label("Select alarm-1").check()
        page.get_by_role("button", name="Out of service").click()
        page.get_by_label("Note").fill("Permit 12")
    expect(page.get_by_text("Connection lost")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("does not respond")
    expect(page.get_by_label("Note")).to_have_value("Permit 12")
    with open_console(tmp_path, port=urlsplit(client.url).port):
        expect(page.get_by_text("Connection lost")).to_be_hidden()
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()
    assert read_alarm(tmp_path, "alarm-1").out_of_service


def test_site_shows_results_and_leads_to_switch_detail(tmp_path, open_page):
    switch_fields = {
        "class_name": "switch_intermediate",
        "angle_deg": 45,
        "angle_uncertainty_deg": 2,
        "pose": Pose(0, 0, 90),
    }
    alarm = create_alarm(1, "switch_not_thrown", switch_fields, subject=Subject.from_asset("Q1", "North"))
    results = [
        AssetResult(asset=asset, station="North", result=result, position="off", stamp_ns=time.time_ns())
        for asset, result in (("Q2", "normal"), ("Q3", "unverified"))
    ]
    metadata = {"site": make_two_station_site(tmp_path).model_dump(mode="json")}
    with open_console(write_journal(tmp_path, [alarm], results=results, metadata=metadata)) as client:
        page = open_page(f"{client.url}#/site")
        expect(page.locator(".result-groups .result")).to_have_text(
            ["Abnormal", "Normal", "Unverified", *["Not seen"] * 3]
        )
        expect(page.locator(".location-marker title")).to_have_text(["North: Abnormal", "South: Not seen"])
        with page.expect_download() as download:
            page.get_by_role("button", name="Report with CSV").click()
        assert b"alarm-1" in zipfile.ZipFile(download.value.path()).read("report-alarms.csv")

        page.locator(".alarm-marker .symbol").click()
        expect(page.locator(".dial dd")).to_have_text(["45° ± 2.0°", "off 0°, on 90°", "± 7°"])
        outline = page.locator(".evidence .outline")
        width_px = outline.bounding_box()["width"]
        page.get_by_role("button", name="Zoom in").click()
        assert outline.bounding_box()["width"] == pytest.approx(1.5 * width_px, rel=0.1)


def test_review_stores_edited_boxes_and_advances_with_one_key(tmp_path, open_page):
    def press_verdict_key(key, alarm_id):
        expect(page.locator(".review-form")).to_contain_text(alarm_id)
        expect(page.get_by_role("button", name="Confirm")).to_be_enabled()
        page.keyboard.press(key)

    alarms = [create_alarm(1), create_alarm(2, active=False, acknowledged=True)]
    with open_console(write_journal(tmp_path, alarms)) as client:
        page = open_page(f"{client.url}#/review")
        expect(page.get_by_role("button", name="Confirm")).to_be_enabled()
        page.get_by_label("Class of box 1").select_option("loose_strand")
        scale = page.locator(".evidence image").bounding_box()["width"] / 320
        outline = page.locator(".outline").bounding_box()
        x, y = outline["x"] + outline["width"] / 2, outline["y"] + outline["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x - 40 * scale, y + 20 * scale)
        page.mouse.up()
        page.keyboard.press("b")
        page.keyboard.press("Shift+ArrowRight")
        press_verdict_key("c", "alarm-1")
        press_verdict_key("c", "alarm-2")
        expect(page.get_by_text("Nothing to review")).to_be_visible()
        page.get_by_role("button", name="Previous").click()
        press_verdict_key("r", "alarm-2")
        expect(page.get_by_text("alarm-2 was rejected")).to_be_visible()
    with open_journal(tmp_path) as journal:
        first, second = sorted(read_reviews(journal).values(), key=lambda review: review.alarm_id)
    assert (first.verdict, first.class_name) == ("confirmed", "loose_strand")
    assert first.box == pytest.approx((BOX[0] - 40, BOX[1] + 20, BOX[2] - 40, BOX[3] + 20), abs=1)
    ((x1, y1, x2, y2),) = [label.box for label in first.added_boxes]
    assert x2 - x1 > y2 - y1
    assert (second.verdict, second.box, second.class_name) == ("rejected", None, "")
    assert read_alarm(tmp_path, "alarm-1").verdict == "confirmed"


def test_live_tile_marks_stale_image_and_shows_link_states(tmp_path, open_page):
    camera, live_view = LiveCamera("/camera", is_photo=False), LiveView(InvertingAnonymizer(), 5)
    live_view.cameras = {camera.name: camera}
    health = NodeHealth(["alarm_node"], lambda: 0.0)
    health.record_status(
        "gateway", NodeStatus("error", "the broker is unreachable", {"mqtt": "down", "rtu": "up"})
    )

    def show_image(age_s, expected_state):
        def is_state_shown():
            camera.submit_observation(make_observation([FakeDetection("no_helmet")], 0))
            camera.submit_observation(make_observation([FakeDetection("damper")], 0))
            camera.submit_image(FakeImage(Frame(render_red_boxes()), age_s))
            return page.locator(".camera-state").inner_text() == expected_state

        wait_until(is_state_shown, expected_state)

    with open_console(write_journal(tmp_path), health=health, live_view=live_view) as client:
        page = open_page(f"{client.url}#/live")
        expect(page.locator(".node-card.error li")).to_contain_text(["MQTTDown", "IEC 104 clientConnected"])
        expect(page.locator(".banner.error")).to_contain_text("No status from: Alarm node")
        show_image(-3600, "Live")  # An image from the future stays current on a slow machine.
        expect(page.locator(".camera-picture .box")).to_contain_text(["No helmet", "Damper"])
        show_image(120, "Stale image")
        expect(page.locator(".camera-cover")).to_contain_text(re.compile(r"Last image \d min ago"))
        expect(page.locator(".camera-picture .box").first).to_be_hidden()
    expect(page.locator(".camera-state")).to_have_text("Connection lost")
    expect(page.locator(".node-card:not(.silent)")).to_have_count(0)


def test_chinese_tablet_page_fits_and_stores_preferences(tmp_path, open_page):
    with open_console(write_journal(tmp_path, [create_alarm(1)])) as client:
        page = open_page(client.url, locale="zh-CN", viewport={"width": 768, "height": 1024}, has_touch=True)
        expect(page.locator(f"{ROWS} strong")).to_have_text(re.compile("^[\u4e00-\u9fff]+$"))
        for title, selector in [
            ("实时", ".empty-state"),
            ("站点", ".result-counts"),
            ("复核", ".review-form"),
        ]:
            page.locator("nav").get_by_role("link", name=title).tap()
            expect(page.locator(selector)).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 768
        page.get_by_role("button", name="切换浅色或深色主题").tap()
        page.get_by_label("语言").select_option("en")
        expect(page.get_by_text("1 to review")).to_be_visible()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
