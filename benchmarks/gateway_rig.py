"""A broker, a subscriber and a journal on loopback, for the gateway's benchmarks and tests."""

from __future__ import annotations

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Callable, Sequence

import paho.mqtt.client as mqtt

from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence, Subject
from grid_perception.alarms.storage import JournalBatch
from grid_perception.journal.database import Journal

HOST = "127.0.0.1"
TOPIC = "site/robot"
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
_TIMEOUT_S = 120.0


def wait_for(condition: Callable[[], Any], timeout_s: float = _TIMEOUT_S) -> Any:
    """Poll `condition`, and return its first truthy result, or its last one after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()) and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return result


def find_free_port() -> int:
    """Return a TCP port that is unused on loopback."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class RestartableProcess:
    """A child process that appends its output to `log_path`."""

    def __init__(self, command: Sequence[Any], log_path: Path) -> None:
        self.log_path = log_path
        self._command = [str(argument) for argument in command]
        self.start()

    def start(self) -> None:
        """Start the process, again if it was killed."""
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def close(self) -> None:
        """Send SIGKILL, and wait for the exit."""
        self.process.kill()
        self.process.wait()


class Broker(RestartableProcess):
    """A mosquitto on a free port of loopback, with the additional configuration lines `options`."""

    def __init__(self, directory: Path, *options: str) -> None:
        self.port = find_free_port()
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} {HOST}",
            "set_tcp_nodelay true",
            *options,
        ]
        if not any(option.startswith("password_file") for option in options):
            lines.append("allow_anonymous true")
        path = directory / f"mosquitto_{self.port}.conf"
        path.write_text("\n".join(lines) + "\n")
        super().__init__([MOSQUITTO, "-c", path], path.with_suffix(".log"))

    def start(self) -> None:
        """Start the broker, and wait until it listens."""
        start_count = self._count_starts() if self.log_path.exists() else 0
        super().start()
        wait_for(lambda: self._count_starts() > start_count or self.process.poll() is not None)
        if self.process.poll() is not None:
            raise RuntimeError(f"mosquitto did not start: {self.log_path.read_text()}")

    def _count_starts(self) -> int:
        return self.log_path.read_text().count(" running\n")


class Subscriber:
    """A client with a persistent session, which records every message under `TOPIC`."""

    def __init__(
        self, port: int, client_id: str = "subscriber", prepare: Callable[[Any], Any] = bool
    ) -> None:
        """Connect and subscribe. `prepare` is called with the paho client first."""
        self.messages: list[Any] = []  # paho's, whose `timestamp` is the arrival on the monotonic clock
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        is_subscribed = threading.Event()
        client.on_connect = lambda *_: client.subscribe(f"{TOPIC}/#", qos=1)
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.reconnect_delay_set(1, 1)
        prepare(client)
        client.connect(HOST, port)
        client.loop_start()
        if not is_subscribed.wait(_TIMEOUT_S):
            raise TimeoutError("the broker did not accept the subscription")

    def list_messages(self, topic: str) -> list[Any]:
        """Return the messages on `topic`, which is relative to `TOPIC`."""
        return [message for message in list(self.messages) if message.topic == f"{TOPIC}/{topic}"]

    def list_payloads(self, topic: str) -> list[Any]:
        """Return the decoded JSON of each message on `topic`."""
        return [json.loads(message.payload) for message in self.list_messages(topic)]

    def get_latest(self, topic: str) -> Any:
        """Return the decoded JSON of the last message on `topic`, or {} if there is none."""
        messages = self.list_messages(topic)
        return json.loads(messages[-1].payload) if messages else {}

    def publish(self, topic: str, payload: Any, retain: bool = False) -> None:
        """Publish `payload`, as JSON unless it is bytes, and wait for the broker's acknowledgement."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload)
        self._client.publish(f"{TOPIC}/{topic}", data, qos=1, retain=retain).wait_for_publish(_TIMEOUT_S)

    def resume(self) -> None:
        """Reconnect to the persistent session after `close`."""
        self._client.reconnect()
        self._client.loop_start()

    def close(self) -> None:
        """Disconnect."""
        self._client.disconnect()
        self._client.loop_stop()


def write_event(data_dir: Path, number: int, is_open: bool = False, **evidence_fields: Any) -> None:
    """Append an event of the alarm "A<number>" to the journal in `data_dir`, as an alarm node would."""
    with closing(Journal(data_dir, create=True)) as journal:
        journal.write_batch(build_event_batch(number, is_open, **evidence_fields))


def build_event_batch(number: int, is_open: bool = False, **evidence_fields: Any) -> JournalBatch:
    """Return a batch with one event of the alarm "A<number>", which it raises if `is_open`."""
    now_ns = time.time_ns()
    evidence = Evidence(stamp_ns=now_ns, **evidence_fields)
    alarm = Alarm(
        id=f"A{number}",
        kind="no_helmet",
        priority="high",
        subject=Subject(key=str(number)),
        message="A person has no helmet",
        raised_ns=now_ns,
        evidence=evidence,
        active=is_open,
        acknowledged=not is_open,
    )
    event = AlarmEvent(
        event="raised" if is_open else "closed", stamp_ns=now_ns, alarm=alarm, evidence=evidence
    )
    return JournalBatch([event], metadata={"alive_ns": now_ns})
