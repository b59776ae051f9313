from types import SimpleNamespace

import pytest

from grid_perception.core.expiring_warnings import ExpiringWarnings


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0.0)


@pytest.fixture
def warnings(clock):
    return ExpiringWarnings(lambda: clock.now_s)


def test_warning_expires_at_max_age(clock, warnings):
    assert warnings.get_warning("disk full") == ""
    warnings.record_warning("disk full")
    clock.now_s = 9.9
    assert warnings.list_warnings(10) == ["disk full"]
    assert warnings.get_warning("disk full", 10) == "disk full"
    clock.now_s = 10.0
    assert warnings.list_warnings(10) == []
    assert warnings.get_warning("disk full", 10) == ""
    assert warnings.list_warnings() == ["disk full"]


def test_recording_existing_key_replaces_message_and_keeps_order(clock, warnings):
    warnings.record_warning("old", key="pose")
    clock.now_s = 5.0
    warnings.record_warning("other")
    warnings.record_warning("new", key="pose")
    clock.now_s = 12.0
    assert warnings.list_warnings(10) == ["new", "other"]


def test_remove_expired_deletes_only_old_warnings(clock, warnings):
    warnings.record_warning("old")
    clock.now_s = 10.0
    warnings.record_warning("new")
    warnings.remove_expired(10)
    assert warnings.list_warnings() == ["new"]
