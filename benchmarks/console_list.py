"""How soon the console's alarm list is usable with 10,000 alarms, and how soon it shows a new one."""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing

from playwright.sync_api import Browser, sync_playwright

from benchmarks import tables
from grid_perception.alarms.records import Alarm, AlarmEvent, Evidence, Subject
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.taxonomy import ALARM_EVIDENCE_BY_CLASS
from grid_perception.geometry.poses import Pose
from grid_perception.journal.database import Journal
from grid_perception.sources.photos import encode_jpeg
from grid_perception.synthetic.conductor import render_flight_frames

_CLASS_NAMES = ("broken_strand", "insulator_broken", "bird_nest", "plate_unsealed")
_TAB_STARTUP_S = 1.5  # A new tab starts a renderer process, which is not part of loading the page.
_SETTINGS = AlarmSettings()
_WAIT_FOR_TEXT_SCRIPT = """text => new Promise(resolve => {
    const check = () => document.querySelector("tbody")?.textContent.includes(text)
        ? requestAnimationFrame(resolve) : requestAnimationFrame(check);
    check();
})"""


def create_event(number: int, raised_ns: int, picture: str) -> AlarmEvent:
    """Return the event that raises alarm-`number`, whose box, and so its thumbnail, is its own."""
    class_name = _CLASS_NAMES[number % len(_CLASS_NAMES)]
    kind, message = ALARM_EVIDENCE_BY_CLASS[class_name]
    x, y = number % 1100, number % 600
    evidence = Evidence(
        stamp_ns=raised_ns,
        pose=Pose(114 + number * 1e-5, 30, gps=True),
        size_wh=(1280, 720),
        box=(x, y, x + 90, y + 60),
        class_name=class_name,
        picture=picture,
    )
    alarm = Alarm(
        id=f"alarm-{number}",
        kind=kind,
        priority=_SETTINGS.get_rule(kind).priority,
        subject=Subject(key=str(number)),
        message=f"{message} ({number})",
        raised_ns=raised_ns,
        evidence=evidence,
    )
    return AlarmEvent(event="raised", stamp_ns=raised_ns, alarm=alarm, evidence=evidence)


def measure_page(
    browser: Browser, url: str, journal: Journal, new_event: AlarmEvent, search_number: int
) -> list[float]:
    """Return the milliseconds to open the list with an empty cache, to show `new_event`, and to search."""
    with closing(browser.new_context(viewport={"width": 1920, "height": 1080})) as context:
        page = context.new_page()
        time.sleep(_TAB_STARTUP_S)
        times_s = [time.perf_counter()]

        def wait_for_text(text: str) -> None:
            page.evaluate(_WAIT_FOR_TEXT_SCRIPT, text)
            times_s.append(time.perf_counter())

        page.goto(url, wait_until="commit")
        wait_for_text("alarm-")
        journal.write_batch(JournalBatch([new_event]))
        wait_for_text(new_event.alarm.message)
        page.get_by_role("searchbox").fill(f"({search_number})")
        wait_for_text(f"({search_number})")
    return [1e3 * (end_s - start_s) for start_s, end_s in zip(times_s, times_s[1:])]


def main() -> None:
    """Print the median and the worst of several page loads, against `grid-perception console`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alarms", type=int, default=10_000, help="open alarms, none of them in a flood")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    jpeg = encode_jpeg(next(render_flight_frames()).pixels)
    picture, now_ns = hashlib.sha1(jpeg).hexdigest(), time.time_ns()
    with tempfile.TemporaryDirectory() as directory, closing(Journal(directory, create=True)) as journal:
        events = [create_event(number, now_ns + number, picture) for number in range(options.alarms)]
        journal.write_batch(
            JournalBatch(events, {picture: jpeg}, metadata={"settings": _SETTINGS.model_dump()})
        )
        command = [sys.executable, "-m", "grid_perception", "console", directory, "--port", "0"]
        environment = {**os.environ, "XDG_CONFIG_HOME": directory}  # without the user's accounts
        start_s = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server, sync_playwright() as playwright:
            try:
                url = server.stdout.readline().split()[1]
                startup_ms = 1e3 * (time.perf_counter() - start_s)
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                rounds = []
                for index in range(options.rounds):
                    # It has high priority and an earlier stamp, so it is the first row.
                    event = create_event(
                        len(_CLASS_NAMES) * (options.alarms + index), now_ns - index - 1, picture
                    )
                    rounds.append(measure_page(browser, url, journal, event, options.alarms - 1))
            finally:
                server.terminate()
    tables.print_header(f"{options.alarms:,} alarms, ms", "Median", "Worst")
    names = ("Navigation to painted list", "Journal write to painted row", "Search to painted result")
    for name, durations_ms in zip(names, zip(*rounds)):
        tables.print_row(name, statistics.median(durations_ms), max(durations_ms))
    tables.print_row("Start of the server, once", startup_ms, startup_ms)


if __name__ == "__main__":
    main()
