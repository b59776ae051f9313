"""Measure the gateway's latency from journal to subscriber, and its general interrogations of 5,000 points.

Run `python -m benchmarks.gateway_latency` with ROS and the `iec104` extra. The gateway is the real node,
and publishes the RTU's 5,000 positions throughout. Every tenth event has a 300 kB image.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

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
from grid_perception.gateway.iec104.commissioning import monitor_station
from grid_perception.gateway.iec104.rtu_link import RtuLink
from grid_perception.gateway.link_status import LinkStatus
from grid_perception.gateway.settings import RtuSettings, load_gateway_settings
from grid_perception.journal.database import Journal
from grid_perception.sources.photos import encode_jpeg

_COMMAND = (sys.executable, "-m", "grid_perception")
_ADDRESSES = range(1001, 6001)
_INTERROGATION_COUNT = 10


def main() -> None:
    """Print the median, 99th percentile and maximum of each measurement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500)
    event_count = parser.parse_args().events
    with tempfile.TemporaryDirectory() as name, isolate_dds_domain(), ExitStack() as stack:
        directory = Path(name)
        broker = stack.enter_context(closing(Broker(directory)))
        subscriber = stack.enter_context(closing(Subscriber(broker.port)))
        path = _write_settings(directory, broker.port)
        settings = load_gateway_settings(path)
        for arguments in (
            ["iec104", "simulate", "--port", settings.rtu.port, *(f"{ioa}=on" for ioa in _ADDRESSES)],
            ["gateway", path, "--data-dir", directory / "data"],
        ):
            stack.enter_context(closing(RestartableProcess([*_COMMAND, *arguments], directory / "log")))
        if not wait_for(
            lambda: subscriber.get_latest("status").get("links", {}).get("rtu", {}).get("state") == "up"
        ):
            raise TimeoutError((directory / "log").read_text())
        server = RtuSettings(host=HOST, port=settings.server.port, common_address=1)
        durations_s = {
            "Journal to subscriber": _measure_events(directory / "data", subscriber, event_count),
            "Interrogation of the RTU": [
                asyncio.run(_measure_rtu_link(settings.rtu)) for _ in range(_INTERROGATION_COUNT)
            ],
            "Interrogation of the server": [_measure_server(server) for _ in range(_INTERROGATION_COUNT)],
        }
    tables.print_header("Measurement", "Samples", "Median, ms", "p99, ms", "Maximum, ms")
    for label, samples in durations_s.items():
        tables.print_row(
            label, len(samples), *(f"{1e3 * s:.0f}" for s in np.percentile(samples, [50, 99, 100]))
        )


def _write_settings(directory: Path, broker_port: int) -> Path:
    (directory / "points.csv").write_text("IOA,Asset\n" + "".join(f"{ioa},Q{ioa}\n" for ioa in _ADDRESSES))
    station = {"common_address": 1, "point_list": "points.csv"}
    settings = {
        "mqtt": {"host": HOST, "port": broker_port, "topic": TOPIC},
        "rtu": {**station, "host": HOST, "port": find_free_port()},
        "server": {**station, "port": find_free_port()},
    }
    (directory / "gateway.yaml").write_text(json.dumps(settings))
    return directory / "gateway.yaml"


def _measure_events(data_dir: Path, subscriber: Subscriber, event_count: int) -> list[float]:
    """Return each event's time from the start of its transaction to its arrival."""
    rng, start_times_s = random.Random(0), []
    jpeg = encode_jpeg(np.random.default_rng(0).integers(0, 256, (480, 720, 3), np.uint8))
    with closing(Journal(data_dir, create=True)) as journal:
        for number in range(event_count):
            time.sleep(rng.expovariate(20))
            image_name = f"{number:040x}" if number % 10 == 0 else ""
            batch = build_event_batch(number, is_open=number < 100, picture=image_name)
            batch.images.update({image_name: jpeg} if image_name else {})
            start_times_s.append(time.monotonic())
            journal.write_batch(batch)
    wait_for(lambda: len(subscriber.list_messages("events")) >= event_count)
    arrivals = subscriber.list_messages("events")
    return [arrival.timestamp - start_s for arrival, start_s in zip(arrivals, start_times_s, strict=True)]


async def _measure_rtu_link(settings: RtuSettings) -> float:
    """Return the time from the start of the connection until the gateway's client has every position."""
    start_s, first_positions = time.monotonic(), asyncio.Queue()
    task = asyncio.create_task(
        RtuLink(settings, LinkStatus("rtu", 10), first_positions.put_nowait).run_forever()
    )
    positions = await first_positions.get()
    duration_s = time.monotonic() - start_s
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    if list(positions.values()) != ["on"] * len(_ADDRESSES):
        raise RuntimeError("the client did not read every point")
    return duration_s


def _measure_server(settings: RtuSettings) -> float:
    """Return the time from the start of the connection until a master has decoded every point."""
    start_s, lines = time.monotonic(), []
    asyncio.run(monitor_station(settings, False, lines.append))
    duration_s = time.monotonic() - start_s
    if not {int(line.split()[0]) for line in lines}.issuperset(_ADDRESSES):
        raise RuntimeError("the server did not report every point")
    return duration_s


if __name__ == "__main__":
    main()
