"""The gateway without ROS: its links, their threads, and the state that they share."""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Callable, Mapping

from grid_perception.core.errors import UserError
from grid_perception.gateway.journal_monitor import JournalMonitor
from grid_perception.gateway.link_status import LinkError, LinkState, LinkStatus
from grid_perception.gateway.mqtt import payloads
from grid_perception.gateway.mqtt.inputs import MqttInputs, PositionPublisher
from grid_perception.gateway.mqtt.link import STATE_DIRECTORY_NAME, MqttLink
from grid_perception.gateway.point_values import PointValue
from grid_perception.gateway.server_points import build_server_points
from grid_perception.gateway.settings import GatewaySettings
from grid_perception.gateway.switch_table import SwitchTable
from grid_perception.journal.files import lock_directory

LINK_NAMES = ("journal", "mqtt", "rtu", "server")
_POLL_PERIOD_S = 0.1
_MAX_POLL_DUTY = 0.2  # of the time, since reading thousands of open alarms would delay the events
_STOP_TIMEOUT_S = 2.0
_MAX_OUTPUT_AGE_S = 30.0
_ASSET_CHECK_PERIOD_S = 60.0
_logger = logging.getLogger(__name__)


def list_link_names(settings: GatewaySettings) -> list[str]:
    """Return the names of the links that `settings` configures, after "journal"."""
    return [name for name in LINK_NAMES if name == "journal" or getattr(settings, name)]


class Gateway:
    """Runs each link on a thread of its own, from `start` until `close`.

    Attributes:
        switches: Takes the measured switch states.
    """

    def __init__(
        self, settings: GatewaySettings, data_dir: Path, publish_positions: PositionPublisher
    ) -> None:
        """Create the links, without connecting. `publish_positions` is called from their threads.

        Raises:
            UserError: If a credential file is unusable, or the `iec104` extra is needed and missing.
        """
        self.switches = SwitchTable(settings.switch_stale_s)
        self._settings = settings
        self._data_dir = data_dir
        self._statuses = {
            name: LinkStatus(name, settings.link_timeout_s) for name in list_link_names(settings)
        }
        self._monitor = JournalMonitor(data_dir, self._statuses["journal"])
        self._stop_event = threading.Event()
        self._threads: list[threading.Thread] = []
        self._lock_descriptor: int | None = None
        self._next_asset_check_s = 0.0
        # These two are replaced on a change and never modified, so the links read them without a lock.
        self._server_points: Mapping[int, PointValue] = {}
        self._retained_fields: Mapping[str, Mapping[str, Any]] = {}
        self._retained_sources: dict[str, Any] = {}
        self._update_outputs()
        self._runners: dict[str, Callable[[], None]] = {"journal": self._poll_journal}
        if settings.mqtt:
            status = self._statuses["mqtt"]
            rtu_assets = {point.asset for point in settings.rtu.points} if settings.rtu else set()
            inputs = MqttInputs(settings.mqtt, data_dir, status, publish_positions, rtu_assets)
            link = MqttLink(settings.mqtt, data_dir, status, inputs, self._get_retained_fields)
            self._runners["mqtt"] = functools.partial(link.run_until, self._stop_event)
        if settings.rtu or settings.server:
            self._add_iec104_links(publish_positions)

    def start(self) -> None:
        """Start the links, and raise UserError if another gateway uses the journal."""
        state_directory = self._data_dir / STATE_DIRECTORY_NAME
        try:
            self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            state_directory.mkdir(mode=0o700, exist_ok=True)
            self._lock_descriptor = lock_directory(state_directory)
        except OSError as error:
            raise UserError(f"{state_directory} cannot be used: {error.strerror}") from error
        if self._lock_descriptor is None:
            raise UserError(f"another gateway is using {self._data_dir}")
        for name in self._runners:
            self._threads.append(threading.Thread(target=self._run_link, args=[name], name=name, daemon=True))
            self._threads[-1].start()

    def close(self) -> None:
        """Stop the links. A thread that is still connecting is abandoned."""
        self._stop_event.set()
        deadline_s = time.monotonic() + _STOP_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(0.0, deadline_s - time.monotonic()))
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def get_link_states(self) -> dict[str, LinkState]:
        """Return the state of each configured link, by name."""
        return {name: status.get_state() for name, status in self._statuses.items()}

    def list_warnings(self) -> list[str]:
        """Return the recent problems that do not stop a link, each preceded by the link's name."""
        return [
            f"{name}: {text}" for name, status in self._statuses.items() for text in status.list_warnings()
        ]

    def _get_server_points(self) -> Mapping[int, PointValue]:
        self._check_output_age()
        return self._server_points

    def _get_retained_fields(self) -> Mapping[str, Mapping[str, Any]]:
        self._check_output_age()
        return self._retained_fields

    def _check_output_age(self) -> None:
        """End the caller's connection if the journal's thread is stalled, since nothing would go stale."""
        if time.monotonic() - self._updated_s > _MAX_OUTPUT_AGE_S:
            raise LinkError("reading the journal has stalled")

    def _add_iec104_links(self, publish_positions: PositionPublisher) -> None:
        try:
            from grid_perception.gateway.iec104.connections import run_until_first_exit
            from grid_perception.gateway.iec104.outstation import Outstation
            from grid_perception.gateway.iec104.rtu_link import RtuLink
        except ModuleNotFoundError as error:
            raise UserError(
                "rtu and server need the iec104 extra, on Python 3.10 or later; "
                "in the source directory, run: pip install '.[iec104]'"
            ) from error

        async def wait_for_stop() -> None:
            while not self._stop_event.is_set():
                await asyncio.sleep(_POLL_PERIOD_S)

        def run_link(link: RtuLink | Outstation) -> None:
            asyncio.run(run_until_first_exit(link.run_forever(), wait_for_stop()))

        if self._settings.rtu:
            rtu_link = RtuLink(
                self._settings.rtu, self._statuses["rtu"], lambda positions: publish_positions(positions, 0.0)
            )
            self._runners["rtu"] = functools.partial(run_link, rtu_link)
        if self._settings.server:
            outstation = Outstation(self._settings.server, self._statuses["server"], self._get_server_points)
            self._runners["server"] = functools.partial(run_link, outstation)

    def _run_link(self, name: str) -> None:
        """Run a link until the gateway stops. An unexpected exception is a fault, after which it restarts."""
        status = self._statuses[name]
        while not self._stop_event.is_set():
            try:
                self._runners[name]()
            except Exception as error:
                _logger.exception("%s: internal error", name)
                status.report_fault(f"internal error: {type(error).__name__}")
                if name == "journal":
                    self._monitor.snapshot = self._monitor.snapshot._replace(is_current=False)
                    self._update_outputs()
                self._stop_event.wait(status.take_retry_delay_s())

    def _poll_journal(self) -> None:
        with closing(self._monitor):
            while not self._stop_event.is_set():
                start_s = time.thread_time()
                self._monitor.poll_journal()
                self._update_outputs()
                self._check_server_assets()
                self._stop_event.wait(max(_POLL_PERIOD_S, (time.thread_time() - start_s) / _MAX_POLL_DUTY))

    def _update_outputs(self) -> None:
        snapshot, link_states = self._monitor.snapshot, self.get_link_states()
        measurements, self._updated_s = self.switches.get_measurements(), time.monotonic()
        if self._settings.server:
            points = build_server_points(self._settings.server, link_states, snapshot, measurements)
            if points != self._server_points:
                self._server_points = points
        if self._settings.mqtt:
            fields = dict(self._retained_fields)
            status_fields = payloads.describe_status(link_states)
            if status_fields != fields.get("status"):
                fields["status"] = status_fields
            if snapshot is not self._retained_sources.get("alarms"):
                fields["alarms"] = payloads.describe_alarms(snapshot)
            # A new angle or time alone is published only once a second.
            switch_source = {
                name: (entry.value, int(entry.monotonic_s)) for name, entry in measurements.items()
            }
            if switch_source != self._retained_sources.get("switches"):
                fields["switches"] = payloads.describe_switches(measurements)
            self._retained_sources = {"alarms": snapshot, "switches": switch_source}
            self._retained_fields = fields

    def _check_server_assets(self) -> None:
        server, now_s = self._settings.server, time.monotonic()
        if not (server and self._monitor.snapshot.is_current) or now_s < self._next_asset_check_s:
            return
        self._next_asset_check_s = now_s + _ASSET_CHECK_PERIOD_S
        if names := self._monitor.list_unknown_assets(point.asset for point in server.points):
            message = f"{len(names)} points stay invalid, since the site file lacks assets such as {names[0]}"
            self._statuses["server"].report_warning("assets", message)
