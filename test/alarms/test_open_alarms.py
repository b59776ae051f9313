"""A flood of line defects that is larger than the part that stays in memory."""

import gc
import sqlite3

import pytest

from alarm_driver import AlarmDriver, FakeDetection, render_wall_jpeg
from grid_perception.alarms import open_alarms
from grid_perception.alarms.records import Alarm
from grid_perception.alarms.state_machine import collapse_floods
from grid_perception.geometry.poses import Pose

DEFECT_COUNT, MAX_RESIDENT_COUNT, FLOOD_LIMIT = 40, 5, 2


def photograph_defect(driver, number, jpeg=None):
    """Feed a photo of the defect `number`. The defects are 100 m apart."""
    driver.move_to(Pose(114.3 + number / 1000, 30.6, gps=True))
    driver.feed_frames(
        [FakeDetection("broken_strand", f"{number}-{driver.now_ns}")], is_photo=True, jpeg=jpeg
    )


def count_alarm_objects():
    gc.collect()
    return sum(type(each) is Alarm for each in gc.get_objects())


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setattr(open_alarms, "MAX_RESIDENT_FLOOD_MEMBERS", MAX_RESIDENT_COUNT)
    driver = AlarmDriver(tmp_path, on_events=len, flood_limit=FLOOD_LIMIT, hold_kinds=["strand_defect"])
    for number in range(1, DEFECT_COUNT + 1):
        photograph_defect(driver, number, render_wall_jpeg() if number == 10 else None)
    return driver


def test_further_defects_add_no_alarm_to_memory_and_none_is_dropped(driver):
    initial_count = count_alarm_objects()
    for number in range(DEFECT_COUNT + 1, 2 * DEFECT_COUNT + 1):
        photograph_defect(driver, number)
    assert count_alarm_objects() <= initial_count
    assert driver.engine.open_alarm_count == driver.engine.unacknowledged_count == 2 * DEFECT_COUNT
    assert {alarm.id: alarm for alarm in driver.open_alarms} == {
        alarm.id: alarm for alarm in driver.read_stored_alarms()
    }


def test_alarm_list_is_that_of_all_alarms_also_after_a_restart(driver):
    driver.execute_command("acknowledge", "alarm-3")
    expected = collapse_floods(driver.open_alarms)
    assert [alarm.count for alarm in expected] == [1, 1, DEFECT_COUNT - FLOOD_LIMIT]
    assert collapse_floods(driver.engine.listed_alarms) == expected
    driver.engine.close()
    listed_alarms = AlarmDriver(driver.data_dir).engine.listed_alarms
    assert collapse_floods(listed_alarms) == expected
    assert len(listed_alarms) == FLOOD_LIMIT + MAX_RESIDENT_COUNT + 1


def test_commands_reach_paged_out_alarms(driver):
    assert driver.execute_command("close", "alarm-7") == (True, "closed: alarm-7")
    assert driver.engine.is_motion_lock_required
    driver.execute_command("acknowledge", "all")
    assert not driver.engine.is_motion_lock_required
    driver.execute_command("shelve", "flood:strand_defect", duration_s=1e-6)
    driver.advance_time(0.2)
    assert driver.engine.unacknowledged_count == DEFECT_COUNT - FLOOD_LIMIT - 1
    driver.execute_command("close", "flood:strand_defect")
    assert [alarm.id for alarm in driver.engine.listed_alarms] == ["alarm-1", "alarm-2"]


def test_paged_out_defect_is_reidentified(driver):
    photograph_defect(driver, 10, render_wall_jpeg())
    assert {alarm.id: alarm.sighting_count for alarm in driver.open_alarms}["alarm-10"] == 2
    assert driver.engine.open_alarm_count == DEFECT_COUNT


def test_alarms_stay_in_memory_if_paging_fails(driver, monkeypatch):
    def raise_disk_error(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(open_alarms.OpenAlarms, "_page_out_alarm", raise_disk_error)
    photograph_defect(driver, DEFECT_COUNT + 1)
    assert len(driver.open_alarms) == DEFECT_COUNT + 1
