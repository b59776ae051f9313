"""A test harness that runs real node processes in an isolated DDS domain, and communicates with them."""

import array
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

# Long enough for a heavily loaded machine. A passing test never waits this long.
TIMEOUT_S = int(os.environ.get("GRID_PERCEPTION_TEST_TIMEOUT_S", 120))


def wait_until(condition, description):
    """Poll `condition` and return its first truthy result. Fail with `description` after `TIMEOUT_S`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {TIMEOUT_S} s waiting for {description}"
        time.sleep(0.05)
    return result


def wait_for_future(future, description):
    """Return the result of an rclpy future once it is done."""
    wait_until(future.done, description)
    return future.result()


def get_parent_pids():
    """Return the parent pid of each running process, by pid. Zombies are left out."""
    parent_pids = {}
    for stat_path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent_pid, *_ = stat_path.read_text().rpartition(")")[2].split()
            if state != "Z":
                parent_pids[int(stat_path.parent.name)] = int(parent_pid)
    return parent_pids


@contextlib.contextmanager
def open_rig(directory):
    """Yield a Rig that writes to `directory` and stops its processes on exit. Skip if ROS is unavailable."""
    from grid_perception.deployment.supervisor import get_ros_unavailable_reason

    if reason := get_ros_unavailable_reason():
        pytest.skip(reason)
    from grid_perception.deployment.dds_isolation import isolate_dds_domain
    from grid_perception.nodes.process import spin_background_node

    with isolate_dds_domain(), spin_background_node("test") as node, contextlib.ExitStack() as cleanup:
        yield Rig(node, directory, cleanup)


class LoggedProcess(subprocess.Popen):
    """A child process whose stdout and stderr go to `log_path`."""

    def __init__(self, command, log_path, environment):
        self._log_path = log_path
        with log_path.open("wb") as log_file:
            super().__init__(command, stdout=log_file, stderr=log_file, env={**os.environ, **environment})

    @property
    def log(self):
        """The process's output so far."""
        return self._log_path.read_text()

    def stop(self, signal_number=signal.SIGINT):
        """Send `signal_number` and return the exit status."""
        self.send_signal(signal_number)
        try:
            return self.wait(TIMEOUT_S)
        finally:
            self.kill()
            print(self.log)  # pytest shows it if the test fails.


class DiagnosticsMonitor:
    """Reads the statuses of the node `node_name` from a growing list of DiagnosticArray messages."""

    def __init__(self, messages, node_name):
        self._messages = messages
        self._node_name = node_name

    def get_status(self):
        """Return the latest `level`, `message` and values. Before the first status, `message` is empty."""
        statuses = self._list_statuses()
        if not statuses:
            return {"message": ""}
        status = statuses[-1]
        values = {pair.key: int(pair.value) if pair.value.isdigit() else pair.value for pair in status.values}
        return {"level": status.level, "message": status.message, **values}

    def get_value(self, key, default=None):
        """Return the value of `key` in the latest status, or `default`."""
        return self.get_status().get(key, default)

    def wait_for_message(self, text):
        """Block until the latest status message contains `text`."""
        wait_until(lambda: text in self.get_value("message"), f"{text!r} from {self._node_name}")

    def wait_for_key(self, key):
        """Block until the latest status has a value for `key`."""
        wait_until(lambda: key in self.get_status(), f"the diagnostic key {key} from {self._node_name}")

    def wait_for_updates(self, update_count=1):
        """Block until `update_count` more statuses have arrived."""
        expected_count = len(self._list_statuses()) + update_count
        wait_until(lambda: len(self._list_statuses()) >= expected_count, f"a status from {self._node_name}")

    def _list_statuses(self):
        statuses = (status for message in self._messages for status in message.status)
        return [status for status in statuses if status.name == self._node_name]


class Rig:
    """Starts processes, and publishes, subscribes and calls services through `node`."""

    def __init__(self, node, directory, cleanup):
        self.node = node
        self.directory = directory
        self._cleanup = cleanup
        self._log_indices = itertools.count()

    def start_process(self, *command, **environment):
        """Start `command` with additional environment variables, and return its LoggedProcess."""
        log_path = self.directory / f"{next(self._log_indices)}.log"
        process = LoggedProcess([str(argument) for argument in command], log_path, environment)
        self._cleanup.callback(process.stop)
        return process

    def start_node(self, executable, *ros_arguments, **parameters):
        """Start an installed executable, as `ros2 run` does. `executable` may include arguments."""
        from ament_index_python import get_package_prefix

        executable_name, *arguments = executable.split()
        path = f"{get_package_prefix('grid_perception')}/lib/grid_perception/{executable_name}"
        options = []
        for name, value in parameters.items():
            options += ["-p", f"{name}:={value}"]
        return self.start_process(path, *arguments, "--ros-args", *ros_arguments, *options)

    def run_profile(self, profile, **arguments):
        """Start `grid-perception run`, with its journal in the rig's directory."""
        arguments = {"data_dir": self.directory / "data", **arguments}
        assignments = [f"{name}:={value}" for name, value in arguments.items()]
        return self.start_process(sys.executable, "-m", "grid_perception", "run", profile, *assignments)

    def collect_messages(self, message_class, topic, latched=False):
        """Subscribe to `topic`, and return the list to which each received message is appended."""
        from rclpy.qos import DurabilityPolicy, QoSProfile

        durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
        messages = []
        self.node.create_subscription(
            message_class, topic, messages.append, QoSProfile(depth=500, durability=durability)
        )
        return messages

    def monitor_diagnostics(self, node_name):
        """Subscribe to /diagnostics, and return a DiagnosticsMonitor for `node_name`."""
        from diagnostic_msgs.msg import DiagnosticArray

        return DiagnosticsMonitor(self.collect_messages(DiagnosticArray, "/diagnostics"), node_name)

    def wait_for_discovery(self, node_name):
        """Block until the node `node_name` has discovered this rig's existing subscriptions and clients.

        DDS announces a participant's readers reliably and in order. A response to a new client therefore
        proves that the node knows every older reader. The request is read-only, so it can be repeated.
        """
        from rcl_interfaces.srv import GetParameters

        client = self.node.create_client(GetParameters, f"{node_name}/get_parameters")
        assert client.wait_for_service(TIMEOUT_S), f"{node_name} did not start"
        has_response = threading.Event()

        def probe_node():
            client.call_async(GetParameters.Request()).add_done_callback(lambda _: has_response.set())
            return has_response.wait(0.5)

        wait_until(probe_node, f"{node_name} to discover the test node")

    def call_service(self, service_class, service_name, **request_fields):
        """Call the service `/<node name>/<service>` once, and return the response."""
        client = self.node.create_client(service_class, service_name)
        assert client.wait_for_service(TIMEOUT_S), f"{service_name} has no server"
        # A server drops its response if it has not discovered the client yet.
        self.wait_for_discovery(service_name.rpartition("/")[0])
        future = client.call_async(service_class.Request(**request_fields))
        return wait_for_future(future, f"a response from {service_name}")

    def create_camera(self, topic="/camera/image_raw", message_class=None, reliable=True):
        """Return a publisher of `message_class`, which defaults to Image."""
        from rclpy.qos import QoSProfile, ReliabilityPolicy
        from sensor_msgs.msg import Image

        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        return self.node.create_publisher(
            message_class or Image, topic, QoSProfile(depth=50, reliability=reliability)
        )

    @contextlib.contextmanager
    def stream_messages(self, publisher, create_message, period_s=0.1):
        """Publish `create_message(index)` for index 1, 2, ... until the `with` block exits."""
        stop_event = threading.Event()

        def publish_messages():
            for index in itertools.count(1):
                publisher.publish(create_message(index))
                if stop_event.wait(period_s):
                    return

        thread = threading.Thread(target=publish_messages)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def create_image_message(pixels, stamp_ns, frame_id="camera", **overrides):
    """Return `pixels` as a bgr8 Image message, with any fields in `overrides` replaced."""
    from sensor_msgs.msg import Image

    from grid_perception.nodes.conversions import to_header_message

    height, width = pixels.shape[:2]
    fields = {
        "header": to_header_message(stamp_ns, frame_id),
        "width": width,
        "height": height,
        "step": 3 * width,
        "encoding": "bgr8",
        "data": array.array("B", pixels.tobytes()),
    }
    return Image(**{**fields, **overrides})
