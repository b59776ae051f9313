"""Kill the broker, the RTU and the gateway at random, and count the events that the subscriber misses.

Run `python -m benchmarks.gateway_kills` with ROS and the `iec104` extra. Events are written to the journal
throughout. With `--resend-s 0`, the gateway trusts each acknowledgement, and can lose events.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks import tables
from benchmarks.gateway_rig import (
    HOST,
    TOPIC,
    Broker,
    RestartableProcess,
    Subscriber,
    build_event_batch,
    find_free_port,
    wait_for,
)
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.journal.database import Journal

_COMMAND = (sys.executable, "-m", "grid_perception")
_EVENT_PERIOD_S = 0.05


class KillResult(NamedTuple):
    """The outcome of one run."""

    kill_counts: dict[str, int]
    written_count: int
    lost_count: int
    repeat_count: int
    distinct_id_count: int
    has_recovered: bool  # whether every link was up at the end


def run_kills(
    directory: Path, kill_count: int, seed: int, has_rtu: bool, resend_s: float = 3.0
) -> KillResult:
    """Send SIGKILL to each process in a shuffled rotation, and restart it. Only `has_rtu` needs ROS."""
    rng = random.Random(seed)
    with ExitStack() as stack:
        processes, subscriber = _start_processes(stack, directory, has_rtu, resend_s)
        stop_event, written_ids = threading.Event(), []
        writer = threading.Thread(target=_write_events, args=[directory / "data", stop_event, written_ids])
        writer.start()
        stack.callback(writer.join)
        stack.callback(stop_event.set)
        victims = (list(processes) * kill_count)[:kill_count]
        rng.shuffle(victims)
        for index, name in enumerate(victims):
            # Most kills interrupt a live stream. The others may hit a start-up or a catch-up.
            if index == 0 or rng.random() < 0.75:
                _wait_for_new_event(subscriber, len(written_ids))
            # Without a subscriber, the broker holds acknowledged events that it has not saved yet.
            is_subscriber_away = name == "broker" and victims[:index].count(name) % 2 == 0
            if is_subscriber_away:
                subscriber.close()
            time.sleep(rng.uniform(0.3, 1))
            processes[name].close()
            time.sleep(rng.uniform(0, 0.5))
            processes[name].start()
            if is_subscriber_away:
                subscriber.resume()
        _wait_for_new_event(subscriber, len(written_ids))
        has_recovered = wait_for(lambda: _are_links_up(subscriber))
        stop_event.set()
        writer.join()
        wait_for(lambda: subscriber.get_latest("events")["alarm"]["id"] == written_ids[-1])
        events = subscriber.list_payloads("events")
    received_ids = {event["alarm"]["id"] for event in events}
    return KillResult(
        dict(Counter(victims)),
        len(written_ids),
        len(set(written_ids) - received_ids),
        len(events) - len(received_ids),
        len({event["id"] for event in events}),
        has_recovered,
    )


def _start_processes(
    stack: ExitStack, directory: Path, has_rtu: bool, resend_s: float
) -> tuple[dict[str, RestartableProcess], Subscriber]:
    persistence = "persistence true", f"persistence_location {directory}/", "autosave_interval 1"
    broker = stack.enter_context(closing(Broker(directory, *persistence, "max_queued_messages 100000")))
    subscriber = stack.enter_context(closing(Subscriber(broker.port)))
    database = directory / "mosquitto.db"
    wait_for(lambda: database.exists() and TOPIC.encode() in database.read_bytes())
    settings = {"mqtt": {"host": HOST, "port": broker.port, "topic": TOPIC, "resend_s": resend_s}}
    commands = {"gateway": ["gateway", directory / "gateway.yaml", "--data-dir", directory / "data"]}
    if has_rtu:
        port, points = find_free_port(), [{"ioa": 1001, "asset": "Q1"}]
        settings["rtu"] = {"host": HOST, "port": port, "common_address": 1, "points": points}
        commands["rtu"] = ["iec104", "simulate", "1001=on", "--port", port]
    else:
        commands["gateway"].append("--no-ros")
    (directory / "gateway.yaml").write_text(json.dumps(settings))
    processes: dict[str, RestartableProcess] = {"broker": broker}
    for name, arguments in commands.items():
        process = RestartableProcess([*_COMMAND, *arguments], directory / f"{name}.log")
        processes[name] = stack.enter_context(closing(process))
    return processes, subscriber


def _write_events(data_dir: Path, stop_event: threading.Event, written_ids: list[str]) -> None:
    with closing(Journal(data_dir, create=True)) as journal:
        while not stop_event.wait(_EVENT_PERIOD_S):
            batch = build_event_batch(len(written_ids))
            journal.write_batch(batch)
            written_ids.append(batch.events[0].alarm.id)


def _wait_for_new_event(subscriber: Subscriber, first_number: int) -> None:
    def has_new_event() -> bool:
        event = subscriber.get_latest("events")
        return bool(event) and int(event["alarm"]["id"][1:]) >= first_number

    if not wait_for(has_new_event):
        raise TimeoutError("the subscriber receives no new events")


def _are_links_up(subscriber: Subscriber) -> bool:
    status = subscriber.get_latest("status")
    return status["online"] and all(link["state"] == "up" for link in status["links"].values())


def main() -> None:
    """Print the counts, and exit with status 1 if an event was lost or a link did not recover."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resend-s", type=float, default=3.0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, isolate_dds_domain():
        result = run_kills(Path(directory), options.kills, options.seed, True, options.resend_s)
    tables.print_header("Kills", "Events", "Lost", "Repeats", "Distinct ids", "Links recovered")
    tables.print_row(*result)
    sys.exit(bool(result.lost_count or not result.has_recovered))


if __name__ == "__main__":
    main()
