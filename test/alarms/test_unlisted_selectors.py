"""Tests the results of cam selectors whose positions are unknown."""

import pytest

from alarm_driver import (
    NORTH,
    AlarmDriver,
    FakeDetection,
    make_switch,
    make_switch_row,
    make_two_station_site,
    render_wall_jpeg,
)
from grid_perception.journal.database import open_journal
from grid_perception.site.model import Site


def inspect_selector(directory, is_listed, *angles_deg):
    """Inspect two handles and a selector at each of `angles_deg`, and return the last inspection."""
    site = make_two_station_site(directory).model_dump()
    assets = site["stations"][0]["assets"]
    assets[2:] = [{**assets[2], "positions": {}, "expected": ""}] if is_listed else []
    driver = AlarmDriver(directory, Site(**site))
    driver.move_to(NORTH)
    for angle_deg in angles_deg:
        inspection = driver.engine.request_inspection("North", 5)
        selector = make_switch(angle_deg, "selector", (440, 180), "selector")
        driver.feed_frames([*make_switch_row(0, 0), selector], 5.2, jpeg=render_wall_jpeg())
    return driver, inspection


@pytest.mark.parametrize(
    ("is_listed", "expected_name"), [(True, "Q3"), (False, "unlisted selector at 45° (North)")]
)
def test_selector_on_a_standard_detent_is_unverified(tmp_path, is_listed, expected_name):
    driver, inspection = inspect_selector(tmp_path, is_listed, 45)
    results = {result.asset: result.result for result in inspection.final_results}
    assert results == {"Q1": "normal", "Q2": "normal", expected_name: "unverified"}
    assert (inspection.is_all_normal, driver.events) == (False, [])
    assert driver.engine.get_warnings() == [f"unverified: {expected_name}"]


@pytest.mark.parametrize(("is_listed", "expected_asset"), [(True, "Q3"), (False, "")])
def test_selector_off_every_detent_raises_switch_not_thrown(tmp_path, is_listed, expected_asset):
    driver, _ = inspect_selector(tmp_path, is_listed, 75)
    assert driver.raised_alarms == [("switch_not_thrown", expected_asset)]


def test_standard_detent_does_not_clear_switch_not_thrown(tmp_path):
    driver, inspection = inspect_selector(tmp_path, True, 75, 45)
    assert (driver.event_names, inspection.final_results[2].result) == (["raised"], "abnormal")


def test_unlisted_handle_gets_no_result_while_an_alarm_without_asset_is_open(tmp_path):
    driver = AlarmDriver(tmp_path, make_two_station_site(tmp_path))
    driver.move_to(NORTH)
    driver.feed_frames([FakeDetection("fuse_open")], 1)
    driver.feed_frames(make_switch_row(0, 0, 0, 0), 3, jpeg=render_wall_jpeg())
    driver.engine.close()
    with open_journal(tmp_path) as journal:
        assert sorted(result.asset for result in journal.read_results()) == ["Q1", "Q2", "Q3"]
