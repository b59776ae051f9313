"""Publishes a node's status on /diagnostics."""

from __future__ import annotations

from typing import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from grid_perception.nodes.conversions import to_header_message

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
START_FAILURE_PREFIX = "cannot start"  # of the diagnostic message of a detector whose model did not load


class DiagnosticsPublisher:
    """Publishes one DiagnosticStatus, named after `node`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish_status(
        self, level: bytes, message: str, values: Mapping[str, object], hardware_id: str = ""
    ) -> None:
        """Publish `message` at `level` (OK, WARN or ERROR), with each of `values` converted to text."""
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message=message,
            hardware_id=hardware_id,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        header = to_header_message(self._node.get_clock().now().nanoseconds)
        self._publisher.publish(DiagnosticArray(header=header, status=[status]))
