"""Journals with chosen alarms, a console that serves them on loopback, and an HTTP client for it."""

import contextlib
import hashlib
import http.client
import json
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.storage import JournalBatch
from grid_perception.console.accounts import AccountFile
from grid_perception.console.journal_source import open_sources
from grid_perception.console.server import serve_console
from grid_perception.console.settings import ConsoleSettings
from grid_perception.journal.database import Journal, open_journal
from grid_perception.sources.photos import encode_jpeg
from ros_rig import TIMEOUT_S
from synthetic_images import render_red_boxes

PASSWORD = "correct horse"
BOX = (100.0, 80.0, 180.0, 160.0)
JPEG = encode_jpeg(render_red_boxes(tuple(map(int, BOX))))
PICTURE = hashlib.sha1(JPEG).hexdigest()
START_NS = 1_700_000_000 * 10**9


def create_alarm(number, kind="strand_defect", evidence_fields=None, **fields):
    """Return the unacknowledged alarm-`number`, whose evidence is `BOX` in `JPEG`."""
    evidence = {"size_wh": (320, 240), "box": BOX, "class_name": "broken_strand", "picture": PICTURE}
    defaults = {
        "id": f"alarm-{number}",
        "kind": kind,
        "priority": AlarmSettings().get_rule(kind).priority,
        "subject": Subject(key=f"object:{number}"),
        "message": "A conductor has a broken strand",
        "raised_ns": START_NS + number * 10**9,
        "evidence": Evidence(stamp_ns=START_NS, score=0.9, **{**evidence, **(evidence_fields or {})}),
    }
    return Alarm(**{**defaults, **fields})


def write_journal(data_dir, alarms=(), **batch_fields):
    """Add `alarms` and other rows to the journal in `data_dir`, which is created if needed. Return it."""
    metadata = {
        "settings": AlarmSettings().model_dump(),
        "next_id": 100_000,
        **batch_fields.pop("metadata", {}),
    }
    events = [AlarmEvent(event="raised", stamp_ns=alarm.raised_ns, alarm=alarm) for alarm in alarms]
    with contextlib.closing(Journal(data_dir, create=True)) as journal:
        journal.write_batch(
            JournalBatch(events, **{"images": {PICTURE: JPEG}, **batch_fields}, metadata=metadata)
        )
    return data_dir


def read_alarm(data_dir, alarm_id):
    """Return the stored alarm, open or closed."""
    with open_journal(data_dir) as journal:
        return journal.read_alarm(alarm_id)


def write_accounts(path, **roles_by_name):
    """Create accounts with `PASSWORD`, and return the file's path as a string."""
    for name, role in roles_by_name.items():
        AccountFile(path).set_account(name, role, PASSWORD)
    return str(path)


@contextlib.contextmanager
def open_console(*data_dirs, health=None, live_view=None, **settings):
    """Serve the journals on a free loopback port, and yield a Client."""
    settings = ConsoleSettings(**{"port": 0, **settings})
    with serve_console(settings, open_sources(data_dirs), health, live_view) as url:
        yield Client(url)


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        """The parsed body."""
        return json.loads(self.body)


class Client:
    """Sends requests as the console's own page does, with its Origin and its session cookie."""

    def __init__(self, url, ssl_context=None):
        self.url = url
        self.cookie = ""
        self._ssl_context = ssl_context

    def send_request(self, path, body=None, method=None, **headers):
        """Send a GET, or a POST of the JSON `body`. A header whose value is None is omitted."""
        authority = urlsplit(self.url).netloc
        if self._ssl_context:
            connection = http.client.HTTPSConnection(authority, timeout=TIMEOUT_S, context=self._ssl_context)
        else:
            connection = http.client.HTTPConnection(authority, timeout=TIMEOUT_S)
        headers = {"Cookie": self.cookie, "Origin": None if body is None else self.url.rstrip("/"), **headers}
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
        with contextlib.closing(connection):
            content = None if body is None else json.dumps(body)
            connection.request(method or ("GET" if body is None else "POST"), path, content, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def get_json(self, path, **headers):
        """Return the document at `path`, which must exist."""
        response = self.send_request(path, **headers)
        assert response.status == 200, response.body
        return response.json

    def list_rows(self, query=""):
        """Return the rows of the alarm list."""
        return self.get_json(f"/api/alarms?{query}")["rows"]

    def log_in(self, name, password=PASSWORD):
        """Log in, keep the cookie, and return the response."""
        response = self.send_request("/api/session", {"name": name, "password": password})
        self.cookie = response.headers.get("Set-Cookie", "").partition(";")[0]
        return response

    def send_command(self, action, rows, **fields):
        """Send a command for `rows` of the alarm list, and return the response."""
        targets = [{name: row[name] for name in ("source", "id", "version")} for row in rows]
        return self.send_request(
            "/api/commands", {"action": action, "targets": targets, "user": "Li", **fields}
        )


class FakeImage:
    """A camera image that arrived `age_s` ago, and counts how often it is decoded."""

    def __init__(self, frame, age_s=0.0):
        self.arrival_ns = time.monotonic_ns() - int(age_s * 1e9)
        self.decode_count = 0
        self._frame = frame

    def decode_frame(self):
        """Return the frame."""
        self.decode_count += 1
        return self._frame


class InvertingAnonymizer:
    """Inverts every pixel, so that a test can tell an anonymized image from its original."""

    def pixelate_faces(self, pixels, detections, source_wh):
        """Return the negative of `pixels`."""
        return 255 - pixels
