import csv
import json
import re
import shutil
import subprocess
import time

import pytest

from alarm_driver import (
    AWAY,
    NORTH,
    AlarmDriver,
    FakeDetection,
    make_switch,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.errors import UserError
from grid_perception.core.observation import FrameStatus
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import open_journal
from grid_perception.reports.patrol import write_report
from grid_perception.site.model import Site

INJECTION_NOTE = '=1+1<img src=x onerror="alert(1)">'
# Appended to a copy of the page. It stores measurements of the rendered page in the DOM.
PROBE_SCRIPT = """<script>onload = () => document.body.dataset.probe = [
  [...document.images].filter(image => image.naturalWidth).length, document.images.length,
  performance.getEntriesByType("resource").length, document.documentElement.scrollWidth <= innerWidth,
  document.querySelector("article").id, document.querySelector("svg .route").getBBox().width > 100
]</script>"""


@pytest.fixture
def data_dir(tmp_path):
    """Write a journal: north has a normal, an intermediate and an occluded switch; south is unvisited."""
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path))
    driver.now_ns = time.time_ns() - 3600 * 10**9
    driver.move_to(NORTH)
    driver.feed_frames([FakeDetection("plate_unsealed", "plate")], 1, jpeg=render_wall_jpeg(5))
    driver.feed_frames(make_switch_row(0, 45, None), 4, jpeg=render_wall_jpeg())
    driver.move_to(AWAY)
    driver.execute_command("acknowledge", "Q2", note=INJECTION_NOTE)
    driver.engine.close()
    return tmp_path


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_report_lists_every_asset_and_sorts_alarms_by_urgency(data_dir):
    page, alarms, assets, _ = write_report(data_dir, data_dir / "out")
    expected_results = ["normal", "abnormal", *["not_seen"] * 4, "not_visited"]
    assert [row["result"] for row in read_csv_rows(assets)] == expected_results
    assert [row["kind"] for row in read_csv_rows(alarms)] == [
        "switch_not_thrown",
        "asset_not_seen",
        "plate_unsealed",
    ]
    assert read_csv_rows(alarms)[0]["note"] == f"'{INJECTION_NOTE}"
    assert "3 alarms need action" in page.read_text() and "<img src=x" not in page.read_text()


def test_damaged_image_is_omitted_and_rejected_alarm_needs_no_action(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.feed_frames([FakeDetection("broken_strand")], jpeg=b"damaged", is_photo=True)
    assert driver.execute_command("reject")[0]
    driver.engine.close()
    page, alarms, _, _ = write_report(tmp_path, tmp_path)
    assert "No alarm needs action" in page.read_text() and "No picture was stored" in page.read_text()
    assert [row["verdict"] for row in read_csv_rows(alarms)] == ["rejected"]


def test_stale_result_is_reported_as_not_seen(data_dir):
    assert read_csv_rows(write_report(data_dir, data_dir, max_age_h=0)[2])[0]["result"] == "not_seen"


@pytest.mark.parametrize(("recording", "expected_result"), [("", "not_seen"), ("monday_bag", "normal")])
def test_age_counts_from_now_except_in_a_replay(tmp_path, recording, expected_result):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path))  # Its clock is in 2023.
    driver.move_to(NORTH)
    driver.feed_frames(make_switch_row(0, 0, 0), 4, jpeg=render_wall_jpeg())
    driver.engine.close()
    with open_journal(tmp_path) as journal:
        journal.write_batch(JournalBatch(metadata={"recording": recording}))
    rows = read_csv_rows(write_report(tmp_path, tmp_path)[2])
    assert rows[0]["result"] == expected_result
    unvisited_stations = [row["station"] for row in rows if row["result"] == "not_visited"]
    assert unvisited_stations == (["South"] if recording else ["North", "South"])


def test_unvisited_and_unreachable_stations_without_assets_are_listed(tmp_path):
    site = Site(stations=[{"name": f"S{x}", "pose": {"x": 5 * x, "y": 0}} for x in range(5)])
    driver = AlarmDriver(tmp_path, site)
    driver.now_ns = time.time_ns()
    driver.move_to(NORTH)
    driver.feed_frames([], 4)
    assert not driver.engine.request_inspection("S1", 5, is_unreachable=True).is_all_normal
    driver.engine.close()
    page, _, assets, geojson = write_report(tmp_path, tmp_path)
    assert [row["station"] for row in read_csv_rows(assets)] == ["S1", "S2", "S3", "S4"]
    assert geojson.read_text().count('"not_visited"') == 4
    assert "not everything was checked" in page.read_text() and "<b>4</b>stations not" in page.read_text()


def test_unlisted_selector_is_reported_as_unverified(tmp_path):
    driver = AlarmDriver(tmp_path)
    driver.now_ns = time.time_ns()
    driver.feed_frames([make_switch(45, kind="selector")], 3)
    driver.engine.close()
    page, _, assets, _ = write_report(tmp_path, tmp_path)
    assert [(row["asset"], row["result"]) for row in read_csv_rows(assets)] == [
        ("unlisted selector at 45° (lens)", "unverified")
    ]
    assert "not everything was checked" in page.read_text() and "<b>1</b>unverified" in page.read_text()


@pytest.mark.parametrize("width", [500, 1400])
def test_page_renders_in_browser_without_external_resources(data_dir, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    page = write_report(data_dir, data_dir / "out")[0]
    instrumented_page = data_dir / "standalone.html"
    instrumented_page.write_text(
        page.read_text().replace("default-src 'none'", "default-src 'unsafe-inline'") + PROBE_SCRIPT
    )
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--window-size={width},900"]
    command = [
        browser,
        *options,
        f"--user-data-dir={data_dir}/browser",
        "--dump-dom",
        instrumented_page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    assert re.search('data-probe="(.*?)"', dom)[1] == "5,5,0,true,alarm-2,true"


def test_geojson_contains_route_alarm_and_gap_of_flight(tmp_path):
    driver = AlarmDriver(tmp_path)
    for step, status in enumerate([FrameStatus.CLEAR, FrameStatus.NOT_INSPECTED, FrameStatus.CLEAR]):
        driver.move_to(Pose(114 + step, 30, gps=True))
        detections = [FakeDetection("broken_strand")] if step == 2 else []
        driver.feed_frames(detections, task="strand", status=status)
    driver.engine.close()
    features = json.loads(write_report(tmp_path, tmp_path)[3].read_text())["features"]
    assert {feature["properties"]["layer"]: feature["geometry"]["coordinates"] for feature in features} == {
        "route": [[114, 30], [115, 30], [116, 30]],
        "alarm": [116, 30],
        "not_inspected": [[114, 30], [115, 30], [116, 30]],
    }


def test_missing_or_empty_journal_is_not_reported_as_normal(tmp_path):
    with pytest.raises(UserError, match="holds no journal"):
        write_report(tmp_path, tmp_path)
    AlarmDriver(tmp_path).engine.close()
    assert "Nothing was inspected" in write_report(tmp_path, tmp_path)[0].read_text()
