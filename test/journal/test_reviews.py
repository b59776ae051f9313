"""Tests stored reviews, batches of commands, and the alarm cache."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from alarm_driver import AlarmDriver, FakeDetection, render_wall_jpeg
from grid_perception.alarms.records import OperatorCommand
from grid_perception.core.errors import UserError
from grid_perception.journal.alarm_cache import AlarmCache
from grid_perception.journal.command_queue import submit_commands
from grid_perception.journal.database import JOURNAL_NAME, open_journal
from grid_perception.journal.retention import enforce_size_limit
from grid_perception.journal.reviews import LabelledBox, read_reviews, submit_review

NEST = LabelledBox(class_name="bird_nest", box=(300, 50, 360, 90))


def raise_alarm(driver, seed):
    detection = FakeDetection("no_helmet", f"person{seed}")
    driver.feed_frames([detection], is_photo=True, jpeg=render_wall_jpeg(seed))


@pytest.fixture
def driver(tmp_path):
    """Return a running engine with the open alarms alarm-1 to alarm-3, each with its own image."""
    driver = AlarmDriver(tmp_path)
    for seed in range(3):
        raise_alarm(driver, seed)
    yield driver
    driver.engine.close()


def run_beside_engine(driver, function, *arguments, **keywords):
    """Call `function` on a thread while the engine executes the queued commands."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function, *arguments, **keywords)
        while not future.done():
            driver.engine.advance_time(driver.now_ns)
        return future.result()


def load_cache(data_dir):
    cache = AlarmCache(data_dir)
    cache.refresh()
    return cache


@pytest.mark.parametrize("is_node_running", [True, False])
def test_review_is_stored_and_changes_the_alarm(driver, is_node_running):
    fields = {"box": (70, 70, 130, 130), "class_name": "helmet", "added_boxes": (NEST,), "note": "白色安全帽"}
    if is_node_running:
        review = run_beside_engine(
            driver, submit_review, driver.data_dir, "alarm-2", "rejected", "li", **fields
        )
    else:
        driver.engine.close()
        review = submit_review(driver.data_dir, "alarm-2", "rejected", "li", **fields)
    cache = load_cache(driver.data_dir)
    alarm = cache.alarms["alarm-2"]
    assert (alarm.state.value, alarm.verdict, alarm.user) == ("suppressed", "rejected", "li")
    assert cache.get_review(alarm) == review
    assert {name: getattr(review, name) for name in fields} == fields
    assert cache.get_review(cache.alarms["alarm-1"]) is None


def test_closed_alarm_takes_a_verdict_and_a_second_review_replaces_it(driver):
    driver.execute_command("close")
    cache = load_cache(driver.data_dir)
    for verdict in ("confirmed", "rejected"):
        submit_review(driver.data_dir, "alarm-1", verdict, "li")
        assert cache.refresh() == {"alarm-1"}
        assert cache.get_verdict(cache.alarms["alarm-1"]) == verdict
    assert cache.alarms["alarm-1"].state.value == "normal"


def test_restore_withdraws_a_review(driver):
    run_beside_engine(driver, submit_review, driver.data_dir, "alarm-1", "rejected", "li")
    driver.execute_command("restore")
    cache = load_cache(driver.data_dir)
    assert cache.get_verdict(cache.alarms["alarm-1"]) == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alarm_id": "alarm-9"}, "no alarm has the id"),
        ({"verdict": "maybe"}, "verdict is invalid"),
        ({"user": " "}, "needs a user name"),
        ({"picture": "another"}, "new evidence image"),
        ({"box": (700, 0, 800, 50)}, "covers no part of the 640x360 frame"),
        ({"box": (90, 90, 80, 100)}, "covers no part"),
        ({"box": (math.nan, 0, 50, 50)}, "covers no part"),
        ({"box": (0, 0, math.inf, 50)}, "covers no part"),
        ({"class_name": "a\nb"}, "printable characters"),
        ({"added_boxes": [NEST] * 501}, "at most 500 boxes"),
    ],
)
def test_invalid_review_changes_nothing(driver, changes, message):
    driver.engine.close()
    with pytest.raises(UserError, match=message):
        submit_review(
            driver.data_dir, **{"alarm_id": "alarm-1", "verdict": "rejected", "user": "li", **changes}
        )
    with open_journal(driver.data_dir) as journal:
        assert not read_reviews(journal)
        assert not journal.read_alarm("alarm-1").verdict


@pytest.mark.parametrize("is_node_running", [True, False])
def test_rejected_command_does_not_stop_its_batch(driver, is_node_running):
    def acknowledge_alarms():
        targets = "alarm-1", "alarm-9", "alarm-3"
        commands = [OperatorCommand(verb="acknowledge", target=target, user="li") for target in targets]
        with open_journal(driver.data_dir) as journal:
            return submit_commands(journal, commands)

    if not is_node_running:
        driver.engine.close()
    replies = run_beside_engine(driver, acknowledge_alarms) if is_node_running else acknowledge_alarms()
    assert [is_accepted for is_accepted, _ in replies] == [True, False, True]
    assert {alarm.id for alarm in driver.read_stored_alarms() if alarm.acknowledged} == {"alarm-1", "alarm-3"}


def test_cache_follows_events_evictions_and_recoveries(driver):
    cache = AlarmCache(driver.data_dir)
    assert cache.refresh() == {"alarm-1", "alarm-2", "alarm-3"}
    assert cache.refresh() == set()
    driver.execute_command("close", "alarm-2")
    raise_alarm(driver, 3)
    assert cache.refresh() == {"alarm-2", "alarm-4"}
    assert not cache.alarms["alarm-2"].active
    driver.execute_command("acknowledge")
    with open_journal(driver.data_dir) as journal:
        enforce_size_limit(journal, 1, 0)  # which also evicts the event of the acknowledgement
    assert cache.refresh() == {"alarm-1", "alarm-2"}
    assert cache.alarms["alarm-1"].acknowledged and "alarm-2" not in cache.alarms
    (driver.data_dir / JOURNAL_NAME).unlink()
    with pytest.raises(UserError, match="holds no journal"):
        cache.refresh()
    driver.advance_time(6)
    cache.refresh()
    assert all(cache.alarms[alarm.id] == alarm for alarm in driver.open_alarms)
    assert cache.alarms["alarm-5"].kind == "journal_damaged"


def test_review_survives_a_recovery(driver):
    driver.engine.close()
    review = submit_review(driver.data_dir, "alarm-1", "confirmed", "li", added_boxes=[NEST])
    path = driver.data_dir / JOURNAL_NAME
    path.write_bytes(bytes(100) + path.read_bytes()[100:])
    AlarmDriver(driver.data_dir).engine.close()
    with open_journal(driver.data_dir) as journal:
        assert not journal.damage
        assert list(read_reviews(journal).values()) == [review]


def test_reviewed_images_are_evicted_last(driver):
    raise_alarm(driver, 3)
    alarms = driver.open_alarms
    driver.execute_command("confirm", "alarm-1")
    for alarm in alarms:
        driver.execute_command("close", alarm.id)
    submit_review(driver.data_dir, "alarm-2", "rejected", "li")
    with open_journal(driver.data_dir) as journal:
        size_bytes = journal.query_value("PRAGMA page_count") * journal.query_value("PRAGMA page_size")
        enforce_size_limit(journal, int((size_bytes - len(render_wall_jpeg(0))) / 0.8), 0)
        assert [bool(journal.get_image(alarm.evidence.picture)) for alarm in alarms] == [
            True,
            True,
            False,
            False,
        ]
