"""Tests of the MQTT link against a real mosquitto."""

import logging
import math
import shutil
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.gateway_rig import HOST, TOPIC, Subscriber, write_event
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.errors import UserError
from grid_perception.gateway.mqtt.payloads import format_time
from grid_perception.journal.database import Journal, open_journal
from grid_perception.sources.photos import encode_jpeg
from ros_rig import wait_until

JPEG = encode_jpeg(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))
PASSWORD = "correct horse"


@pytest.fixture
def connect(start_gateway):
    """Return a function that starts a gateway on a broker, with additional MQTT settings."""
    return lambda broker, **fields: start_gateway(
        mqtt={"host": HOST, "port": broker.port, "topic": TOPIC, **fields}
    )


def wait_for_alarm_ids(subscriber, count):
    wait_until(lambda: len(subscriber.list_messages("events")) >= count, f"{count} events")
    return [event["alarm"]["id"] for event in subscriber.list_payloads("events")]


def wait_for_link(gateway, state, cause=""):
    def has_state():
        link = gateway.get_link_states()["mqtt"]
        return link.state == state and cause in link.cause

    wait_until(has_state, f"the link to be {state} {cause}")


def wait_for_warning(gateway, text):
    wait_until(lambda: any(text in warning for warning in gateway.list_warnings()), f"the warning {text!r}")


def wait_for_cursor(data_dir, subscriber):
    path, event_id = data_dir / "gateway" / "mqtt_cursor", subscriber.get_latest("events")["id"]
    wait_until(lambda: path.exists() and path.read_text() == event_id, "the cursor to be stored")


def store_image(data_dir, name):
    with closing(Journal(data_dir)) as journal:
        journal.write_batch(JournalBatch(images={name: JPEG}))


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_events_have_versioned_json_chained_ids_and_late_images(
    broker, subscriber, connect, data_dir, version
):
    connect(broker, version=version)
    write_event(data_dir, 1, is_open=True, picture="abc", box=(1, 2, 3, 4), score=math.nan, camera="前")
    write_event(data_dir, 2)
    assert wait_for_alarm_ids(subscriber, 2) == ["A1", "A2"]
    first, second = subscriber.list_payloads("events")
    assert (first["version"], first["event"], first["alarm"]["state"]) == (1, "raised", "unacknowledged")
    assert (first["previous_id"], second["previous_id"]) == (None, first["id"])
    evidence = {key: first["evidence"][key] for key in ("box", "score", "camera", "image")}
    assert evidence == {"box": [1, 2, 3, 4], "score": None, "camera": "前", "image": "abc"}
    store_image(data_dir, "abc")
    assert wait_until(lambda: subscriber.list_messages("images/abc"), "the image")[0].payload == JPEG


def test_late_subscriber_gets_retained_state_then_will(broker, subscriber, connect, data_dir, close_later):
    write_event(data_dir, 1, is_open=True)
    gateway = connect(broker)
    state = SimpleNamespace(
        asset="Q/1#",
        position="on",
        double_point=2,
        validity=2,
        expected="on",
        verification="agrees",
        angle_deg=90.04,
    )
    gateway.switches.update_switches([state], age_s=0)
    wait_until(lambda: subscriber.get_latest("switches").get("switches"), "the switch")
    wait_until(lambda: subscriber.get_latest("alarms").get("alarms"), "the alarm list")
    late = close_later(Subscriber(broker.port, "late"))
    for topic in ("status", "alarms", "switches"):
        assert wait_until(lambda topic=topic: late.list_messages(topic), topic)[0].retain
    assert [alarm["id"] for alarm in late.get_latest("alarms")["alarms"]] == ["A1"]
    switch = late.get_latest("switches")["switches"]["Q/1#"]
    assert (switch["double_point"], switch["angle_deg"]) == ("on", 90)
    assert late.get_latest("status")["online"]
    gateway.close()
    wait_until(lambda: late.get_latest("status") == {"version": 1, "online": False}, "the will")


def test_missing_journal_is_not_an_empty_alarm_list(broker, subscriber, connect):
    connect(broker)
    alarms = wait_until(lambda: subscriber.get_latest("alarms"), "the alarm list")
    assert (alarms["current"], alarms["alarms"]) == (False, None)


@pytest.mark.parametrize(("resend_s", "expected_ids"), [(0, ["A1", "A2"]), (3600, ["A1", "A1", "A2"])])
def test_restart_resends_only_unconfirmed_events(
    broker, subscriber, connect, data_dir, resend_s, expected_ids
):
    write_event(data_dir, 1)
    gateway = connect(broker, resend_s=resend_s)
    wait_for_alarm_ids(subscriber, 1)
    if not resend_s:
        wait_for_cursor(data_dir, subscriber)
    gateway.close()
    write_event(data_dir, 2)
    connect(broker, resend_s=resend_s)
    assert wait_for_alarm_ids(subscriber, len(expected_ids)) == expected_ids
    assert len({event["id"] for event in subscriber.list_payloads("events")}) == 2


def test_backlog_is_delivered_in_order_after_outage(start_broker, connect, data_dir, tmp_path, close_later):
    broker = start_broker("persistence true", f"persistence_location {tmp_path}/")
    subscriber = close_later(Subscriber(broker.port))
    gateway = connect(broker)
    wait_for_link(gateway, "up")
    broker.process.terminate()
    broker.process.wait()
    wait_for_link(gateway, "down", "refused")
    for number in range(45):
        write_event(data_dir, number)
    broker.start()
    assert wait_for_alarm_ids(subscriber, 45) == [f"A{number}" for number in range(45)]
    wait_for_link(gateway, "up")


def test_running_gateway_follows_replaced_journal(broker, subscriber, connect, data_dir):
    write_event(data_dir, 1, is_open=True)
    gateway = connect(broker, resend_s=0)
    wait_for_alarm_ids(subscriber, 1)
    for path in data_dir.glob("journal.sqlite3*"):
        path.unlink(missing_ok=True)
    write_event(data_dir, 2, is_open=True)
    assert wait_for_alarm_ids(subscriber, 2) == ["A1", "A2"]
    assert subscriber.get_latest("events")["previous_id"] is None
    wait_for_warning(gateway, "no longer in the journal")
    wait_until(
        lambda: [a["id"] for a in subscriber.get_latest("alarms")["alarms"] or []] == ["A2"], "the list"
    )


def test_send_history_false_skips_only_earlier_events(broker, subscriber, connect, data_dir):
    write_event(data_dir, 1)
    wait_for_link(connect(broker, send_history=False), "up")
    write_event(data_dir, 2)
    assert wait_for_alarm_ids(subscriber, 1) == ["A2"]


def test_event_refused_by_acl_is_dead_link_and_keeps_cursor(start_broker, connect, data_dir, tmp_path):
    (tmp_path / "acl").write_text(f"topic {TOPIC}/status\n")
    write_event(data_dir, 1)
    gateway = connect(start_broker(f"acl_file {tmp_path / 'acl'}"), resend_s=0)
    wait_for_link(gateway, "down", "refused an event: Not authorized")
    assert not (data_dir / "gateway" / "mqtt_cursor").exists()


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_oversized_image_does_not_block_events(start_broker, connect, data_dir, close_later, version):
    broker = start_broker(f"max_packet_size {len(JPEG) - 1}")
    subscriber = close_later(Subscriber(broker.port))
    write_event(data_dir, 1, picture="abc")
    store_image(data_dir, "abc")
    gateway = connect(broker, version=version, resend_s=0)
    wait_for_warning(gateway, "refused an image")
    write_event(data_dir, 2)
    wait_until(lambda: subscriber.get_latest("events")["alarm"]["id"] == "A2", "the next event")
    wait_for_cursor(data_dir, subscriber)


def test_inputs_are_off_by_default(broker, subscriber, connect, data_dir, published_positions):
    write_event(data_dir, 1, is_open=True)
    wait_for_link(connect(broker), "up")
    subscriber.publish("positions", {"positions": {"Q1": "on"}})
    subscriber.publish("acknowledge", {"id": "A1", "user": "Li"})
    write_event(data_dir, 2)
    assert wait_for_alarm_ids(subscriber, 2) == ["A1", "A2"]
    assert published_positions == []
    with open_journal(data_dir) as journal:
        assert not journal.read_alarms()[0].acknowledged


def test_acknowledgement_is_executed_and_answered_unless_retained(broker, subscriber, connect, data_dir):
    write_event(data_dir, 1, is_open=True)
    subscriber.publish("acknowledge", {"id": "all", "user": "Old"}, retain=True)
    gateway = connect(broker, accept_acknowledgements=True)
    wait_for_warning(gateway, "it is retained")
    subscriber.publish("acknowledge", {"id": "A9", "user": "Li", "request_id": "a"})
    subscriber.publish("acknowledge", {"id": "A1", "user": "Li", "request_id": "b"})
    wait_until(lambda: len(subscriber.list_messages("replies")) == 2, "the replies")
    replies = subscriber.list_payloads("replies")
    assert [(reply["request_id"], reply["accepted"]) for reply in replies] == [("a", False), ("b", True)]
    wait_for_alarm_ids(subscriber, 2)
    event = subscriber.get_latest("events")
    assert (event["event"], event["alarm"]["user"]) == ("acknowledged", "Li (MQTT)")


def test_positions_keep_their_age_and_become_invalid_with_link(
    broker, subscriber, connect, published_positions
):
    subscriber.publish("positions", {"positions": {"Q0": "on"}}, retain=True)
    gateway = connect(broker, accept_positions=True)
    wait_for_warning(gateway, "retained and has no time")
    for payload in (
        b"\xff",
        b"[" * 10_000,
        {"positions": {"Q1": True}},
        {"positions": {"Q1": "on"}, "quality": "bad"},
        {"positions": {"Q1": "on"}, "time": "2020-01-01T00:00:00"},
        {"positions": {"Q1": "on"}, "time": "9999-01-01T00:00:00Z"},
        {"positions": {"Q1": "on", "Q2": None}, "time": format_time(time.time_ns() - 3600 * 10**9)},
    ):
        subscriber.publish("positions", payload)
    ((positions, age_s),) = wait_until(lambda: published_positions, "the positions")
    assert positions == {"Q1": "on", "Q2": ""}
    assert age_s >= 3600
    broker.close()
    wait_until(lambda: published_positions[-1][0] == {"Q1": "", "Q2": ""}, "invalid positions")


def test_second_gateway_on_journal_is_refused(broker, connect):
    connect(broker)
    with pytest.raises(UserError, match="another gateway"):
        connect(broker)


def test_tls_verifies_broker_and_password_is_never_logged(start_broker, connect, tmp_path, caplog):
    if not (shutil.which("openssl") and shutil.which("mosquitto_passwd")):
        pytest.skip("needs openssl and mosquitto_passwd")
    caplog.set_level(logging.DEBUG)
    key, certificate, users, password = (
        tmp_path / name for name in ("key", "certificate", "users", "password")
    )
    options = (
        f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run(
        ["openssl", "req", "-x509", *options.split(), "-keyout", key, "-out", certificate], check=True
    )
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "robot", PASSWORD], check=True)
    broker = start_broker(
        f"cafile {certificate}",
        f"certfile {certificate}",
        f"keyfile {key}",
        "require_certificate true",
        f"password_file {users}",
    )
    fields = {
        "username": "robot",
        "password_file": password,
        "certificate_file": certificate,
        "key_file": key,
    }
    for text, overrides, state, cause in (
        (PASSWORD, {}, "down", "certificate verify failed"),
        (PASSWORD, {"ca_file": certificate, "host": "localhost"}, "down", "mismatch"),
        (f"not {PASSWORD}", {"ca_file": certificate}, "down", "refused the connection: Not authorized"),
        (f"\ufeff{PASSWORD}\r\n", {"ca_file": certificate}, "up", ""),
    ):
        password.write_bytes(text.encode())
        with closing(connect(broker, **fields, **overrides)) as gateway:
            wait_for_link(gateway, state, cause)
    assert "Not authorized" in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(("resend_s", "expected_ids"), [(0, ["A2"]), (3600, ["A1", "A2"])])
def test_resending_recovers_event_that_crashed_broker_had_acknowledged(
    start_broker, connect, data_dir, tmp_path, close_later, resend_s, expected_ids
):
    broker = start_broker("persistence true", f"persistence_location {tmp_path}/")
    subscriber = close_later(Subscriber(broker.port))
    subscriber.close()
    broker.process.terminate()  # saves the subscriber's session
    broker.process.wait()
    broker.start()
    write_event(data_dir, 1)
    gateway = connect(broker, resend_s=resend_s)
    wait_for_link(gateway, "up")
    wait_until(lambda: resend_s or (data_dir / "gateway" / "mqtt_cursor").exists(), "the cursor")
    broker.close()
    broker.start()
    subscriber.resume()
    write_event(data_dir, 2)
    assert wait_for_alarm_ids(subscriber, len(expected_ids)) == expected_ids
