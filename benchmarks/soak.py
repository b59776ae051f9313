"""Run both profiles while injecting faults: camera loss, killed nodes, clock jumps and a full disk.

Run `python -m benchmarks.soak`. The exit status is 1 if a fault was not reported, an alarm event was lost or
memory grew. The journals are on a private tmpfs, whose mount requires `unshare` and user namespaces.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Callable, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from rosgraph_msgs.msg import Clock

from benchmarks import tables
from benchmarks.processes import spin_camera_node
from benchmarks.soak_robot import SimulatedRobot
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.nodes.conversions import to_time_message
from grid_perception.synthetic.conductor import render_flight_frames
from grid_perception.synthetic.switch import View, build_control_panel, render_frames

_TIMEOUT_S = 60.0
_CLOCK_PERIOD_S = 0.5
_WARNING_EXPIRY_S = 12.0  # longer than a transient warning stays in the diagnostics
_MAX_HEAP_GROWTH = 0.05
_MAX_ALARMS_ON_FULL_DISK = 10


class HeapSample(NamedTuple):
    """The heap size of every node process at one monotonic time."""

    time_s: float
    sizes_mb: dict[str, float]


class FaultInjector:
    """Drives the robots' cameras and simulated clock, injects faults, and records the reactions.

    Attributes:
        latencies_s: By check name, the time that each robot took to react, or None for a timeout.
    """

    def __init__(
        self, node: Any, robots: list[SimulatedRobot], mount_point: Path, frame_rate_hz: float
    ) -> None:
        self.latencies_s: dict[str, list[float | None]] = defaultdict(list)
        self._robots = robots
        self._filler_path = mount_point / "filler"
        self._frame_period_s = 1 / frame_rate_hz
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1)
        self._clock_offset_ns = 0
        self._next_frame_s = 0.0
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 50)

    def check_alarm_cycle(self, context: str) -> None:
        """Check that a faulty scene raises an alarm that can be closed. `context` ends the check's name."""
        self._set_scene("faulty")
        self._expect_event(f"An injected fault alarms {context}", "raised")
        self._set_scene("normal")
        self.run_simulation(4)  # drains the frames that are still being processed
        for robot in self._robots:
            robot.close_alarms()
        self._expect_condition("An operator closes it", lambda robot: not robot.get_open_alarm_ids())

    def disconnect_cameras(self) -> None:
        """Disconnect and reconnect the cameras, checking that `camera_blind` is raised and then returns."""
        self._set_scene(None)
        self._expect_event("A camera disconnects: camera_blind", "raised", "camera_blind")
        self._set_scene("normal")
        self._expect_event("It reconnects: camera_blind returns to normal", "returned", "camera_blind")
        self.check_alarm_cycle("after the camera reconnects")

    def shift_clock(self, offset_s: int) -> None:
        """Shift the simulated clock by `offset_s`, and check that it is reported and alarms still work."""
        self._clock_offset_ns += offset_s * 10**9
        self._expect_diagnostic("The clock jumps an hour: a diagnostic", "the clock jumped")
        self.check_alarm_cycle("after a jump of the clock")

    def fill_disk(self) -> None:
        """Fill the journals' file system and free it again, checking diagnostics and alarms throughout."""
        with contextlib.suppress(OSError), self._filler_path.open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        self._expect_diagnostic("The disk fills: a diagnostic", "MB free")
        # Writes succeed until the space that the journal's files have already allocated is used up.
        for _ in range(_MAX_ALARMS_ON_FULL_DISK):
            self.check_alarm_cycle("on a full disk")
            if not any(robot.events[-1].stored for robot in self._robots):
                break
        self._expect_diagnostic("Writing fails: a diagnostic", "alarms are not being stored")
        self._filler_path.unlink()
        self.check_alarm_cycle("after disk space is freed")

    def kill_nodes(self) -> None:
        """Kill the detectors and then the alarm nodes, and check that alarms work after each restart."""
        for robot in self._robots:
            for name, process in robot.supervisor.children.items():
                if name != "alarms":
                    process.kill()
        self._expect_diagnostic("Every detector is killed: a diagnostic", "detector has restarted")
        self.check_alarm_cycle("after the detectors were killed")
        for robot in self._robots:
            robot.supervisor.children["alarms"].kill()
        self.run_simulation(_WARNING_EXPIRY_S)
        self.check_alarm_cycle("after the alarm node was killed")

    def run_simulation(self, duration_s: float) -> None:
        """Publish the clock and camera frames, and restart exited processes, for `duration_s`."""
        end_s = time.monotonic() + duration_s
        while time.monotonic() < end_s:
            now_ns = time.time_ns() + self._clock_offset_ns
            self._clock_publisher.publish(Clock(clock=to_time_message(now_ns)))
            if time.monotonic() >= self._next_frame_s:
                self._next_frame_s = time.monotonic() + 0.95 * self._frame_period_s
                for robot in self._robots:
                    robot.publish_frame(now_ns)
                    robot.supervisor.poll_processes()
            time.sleep(min(_CLOCK_PERIOD_S, self._frame_period_s))

    def _on_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        for robot in self._robots:
            robot.on_diagnostics(diagnostics)

    def _set_scene(self, scene: str | None) -> None:
        for robot in self._robots:
            robot.scene = scene

    def _expect_event(self, check_name: str, event_name: str, alarm_kind: str = "") -> None:
        """Wait for a new event from each robot. `alarm_kind` defaults to the robot's own."""

        def count_events(robot: SimulatedRobot) -> int:
            return len(robot.find_events(event_name, alarm_kind or robot.alarm_kind))

        initial_counts = {robot: count_events(robot) for robot in self._robots}
        self._expect_condition(check_name, lambda robot: count_events(robot) > initial_counts[robot])

    def _expect_diagnostic(self, check_name: str, expected_text: str) -> None:
        """Wait for a new diagnostic message that contains `expected_text` from each robot."""
        for robot in self._robots:
            robot.diagnostic_messages.clear()
        self._expect_condition(
            check_name, lambda robot: any(expected_text in message for message in robot.diagnostic_messages)
        )

    def _expect_condition(self, check_name: str, condition: Callable[[SimulatedRobot], bool]) -> None:
        """Run the simulation until `condition` holds for each robot or times out. Record the latencies."""
        start_s = time.monotonic()
        pending_robots = list(self._robots)
        while pending_robots and time.monotonic() - start_s < _TIMEOUT_S:
            self.run_simulation(0.01)
            for robot in list(pending_robots):
                if condition(robot):
                    pending_robots.remove(robot)
                    self.latencies_s[check_name].append(time.monotonic() - start_s)
        self.latencies_s[check_name] += [None] * len(pending_robots)
        print(check_name, *(f"TIMED OUT for {robot.profile}" for robot in pending_robots), file=sys.stderr)


def _create_robots(node: Any) -> list[SimulatedRobot]:
    view = View((640, 360), px_per_mm=0.67)
    normal_panel = next(render_frames(build_control_panel(0, [0, 0, 90]), [view])).pixels
    faulty_panel = next(render_frames(build_control_panel(0, [0, 45, 90]), [view])).pixels
    # In this frame, the upper conductor has a broken strand and the lower one is intact.
    line = next(itertools.islice(render_flight_frames(), 15, None)).pixels
    return [
        SimulatedRobot(node, "patrol_robot", "switch_not_thrown", normal_panel, faulty_panel),
        SimulatedRobot(node, "xavier_drone", "strand_defect", line[360:, 640:], line[:360, 640:]),
    ]


def _run_soak_test(mount_point: Path, minutes: float, frame_rate_hz: float) -> bool:
    """Inject faults in rounds for at least `minutes`, print the results, and return whether all passed."""
    with isolate_dds_domain(), spin_camera_node() as node, contextlib.ExitStack() as stack:
        robots = _create_robots(node)
        for robot in robots:
            stack.enter_context(robot.run_nodes(mount_point, sys.stderr.buffer))
        injector = FaultInjector(node, robots, mount_point, frame_rate_hz)
        end_s = time.monotonic() + 60 * minutes
        injector.check_alarm_cycle("at the start")
        # Nodes are killed only before and after the rounds, because a restart would hide a memory leak.
        injector.kill_nodes()
        heap_samples: list[HeapSample] = []
        while not heap_samples or time.monotonic() < end_s:
            injector.disconnect_cameras()
            for offset_s in (3600, -3600):
                injector.shift_clock(offset_s)
                injector.run_simulation(_WARNING_EXPIRY_S)
            injector.fill_disk()
            sizes_mb = {name: size for robot in robots for name, size in robot.read_heap_sizes_mb().items()}
            heap_samples.append(HeapSample(time.monotonic(), sizes_mb))
        injector.kill_nodes()
    return all([_report_checks(injector), _report_memory(heap_samples), _report_alarms(robots)])


def _report_checks(injector: FaultInjector) -> bool:
    """Print the result of each check, and return whether none timed out."""
    tables.print_header("Check", "Times", "Passed", "Longest wait, s")
    for check_name, latencies_s in injector.latencies_s.items():
        passed_s = [latency_s for latency_s in latencies_s if latency_s is not None]
        tables.print_row(check_name, len(latencies_s), len(passed_s), max(passed_s, default=_TIMEOUT_S))
    return all(None not in latencies_s for latencies_s in injector.latencies_s.values())


def _report_memory(samples: list[HeapSample]) -> bool:
    """Print the first and last heap sizes, and return whether none grew by more than `_MAX_HEAP_GROWTH`."""
    first, last = samples[0], samples[-1]
    tables.print_header(
        "Heap, MB", "After the first round", f"{(last.time_s - first.time_s) / 60:.0f} minutes later"
    )
    for name, size_mb in first.sizes_mb.items():
        tables.print_row(name, size_mb, last.sizes_mb[name])
    return all(
        last.sizes_mb[name] <= (1 + _MAX_HEAP_GROWTH) * size_mb for name, size_mb in first.sizes_mb.items()
    )


def _report_alarms(robots: list[SimulatedRobot]) -> bool:
    """Print each robot's event counts, and return whether every published event is in its journal."""
    tables.print_header("Profile", "Events", "Published on a full disk", "Missing from the journal", "Alarms")
    for robot in robots:
        raised_counts = Counter(event.alarm.kind for event in robot.events if event.event == "raised")
        raised_text = ", ".join(f"{count} {kind}" for kind, count in raised_counts.most_common())
        unstored_count = sum(not event.stored for event in robot.events)
        tables.print_row(
            robot.profile, len(robot.events), unstored_count, len(robot.find_lost_events()), raised_text
        )
    return not any(robot.find_lost_events() for robot in robots)


def main() -> int:
    """Re-execute in a private mount namespace, run the soak test there, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="it ends with the round that passes this")
    parser.add_argument("--rate", type=float, default=1, help="frames a second from each camera")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.unshared:
        command = [sys.executable, "-m", "benchmarks.soak", "--unshared", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *command])
    with tempfile.TemporaryDirectory() as mount_point, contextlib.ExitStack() as stack:
        subprocess.run(
            ["mount", "--types", "tmpfs", "--options", "size=64m", "soak", mount_point], check=True
        )
        stack.callback(subprocess.run, ["umount", mount_point])
        return 0 if _run_soak_test(Path(mount_point), options.minutes, options.rate) else 1


if __name__ == "__main__":
    sys.exit(main())
