"""Start-up, spinning, logging and shutdown of a process that runs nodes."""

from __future__ import annotations

import atexit
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from typing import Any, Callable, Iterator, Sequence

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions


def run_nodes(create_nodes: Callable[[], Sequence[Node]]) -> None:
    """Create and spin the nodes until SIGINT or SIGTERM, then destroy them and exit the process."""
    # Loading models is slow on a busy machine, and until it finishes there is no state to save.
    _set_shutdown_handler(lambda: exit_immediately(0))
    # rclpy's handlers would shut the context down while other threads still publish.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    nodes = create_nodes()
    gc.freeze()  # A full collection would traverse every imported module, and delay a frame or two.
    is_shutdown_requested = False

    def request_shutdown() -> None:
        nonlocal is_shutdown_requested
        is_shutdown_requested = True

    _set_shutdown_handler(request_shutdown)
    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
    while not is_shutdown_requested:
        try:
            executor.spin_once(timeout_sec=0.25)
        except Exception:  # An exception in one node's callback must not stop the other nodes.
            nodes[0].get_logger().error(traceback.format_exc(), throttle_duration_sec=5.0)
    for node in nodes:
        node.destroy_node()
    # Interpreter finalization takes seconds at low priority, and crashes while an inference is running.
    exit_immediately(0)


def _set_shutdown_handler(handler: Callable[[], None]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: handler())


@contextlib.contextmanager
def spin_background_node(name: str) -> Iterator[Node]:
    """Yield a node that has its own rclpy context and is spun by a background thread."""
    context = rclpy.Context()
    rclpy.init(context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node(name, context=context)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    stop_event = threading.Event()

    def spin_executor() -> None:
        while not stop_event.is_set():
            executor.spin_once(timeout_sec=0.1)

    thread = threading.Thread(target=spin_executor, daemon=True)
    thread.start()
    try:
        yield node
    finally:
        stop_event.set()
        thread.join()
        executor.shutdown()
        node.destroy_node()
        context.shutdown()


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], Any]) -> Any:
    """Create a timer on the steady clock, which keeps firing while simulated time is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def exit_immediately(exit_status: int) -> None:
    """Run the atexit handlers, then exit without joining threads or finalizing the interpreter."""
    atexit._run_exitfuncs()  # One of them terminates a TensorRT engine build.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_status)


class _RosLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` to the ROS logger as an error, a warning or an info message."""
        logger = rclpy.logging.get_logger("grid_perception")
        # rclpy allows only one severity for each call site.
        if record.levelno >= logging.ERROR:
            logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            logger.warning(self.format(record))
        else:
            logger.info(self.format(record))


def forward_logging_to_ros() -> None:
    """Send the package's Python log records, from INFO up, to the ROS logger."""
    package_logger = logging.getLogger("grid_perception")
    package_logger.addHandler(_RosLogHandler())
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False
