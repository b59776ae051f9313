"""The latest diagnostic status of each node, in which silence counts as a fault."""

from __future__ import annotations

import time
from typing import Any, Callable, Iterable, Literal, Mapping, NamedTuple

from grid_perception.console.protocol import translate_text
from grid_perception.core.translation import N_, translate_message

Level = Literal["ok", "warning", "error", "silent"]

STATUS_TIMEOUT_S = 5.0  # Each node reports once a second.


class NodeStatus(NamedTuple):
    """The content of one DiagnosticStatus."""

    level: Level
    message: str
    values: Mapping[str, str]


class NodeHealth:
    """Holds the statuses that one thread records and another reads."""

    def __init__(
        self, expected_names: Iterable[str], get_time_s: Callable[[], float] = time.monotonic
    ) -> None:
        """List the nodes called `expected_names` even if they never report."""
        self._get_time_s = get_time_s
        self._reports: dict[str, tuple[float, NodeStatus] | None] = dict.fromkeys(expected_names)

    def record_status(self, node_name: str, status: NodeStatus) -> None:
        """Store the current status of the node `node_name`."""
        self._reports = {**self._reports, node_name: (self._get_time_s(), status)}

    def list_statuses(self, language: str) -> list[dict[str, Any]]:
        """Return each node's name and status. A silent node has no values, since they would be outdated."""
        documents = []
        for name, report in self._reports.items():
            if report is None or self._get_time_s() - report[0] > STATUS_TIMEOUT_S:
                message = N_("It has stopped reporting") if report else N_("It has not reported yet")
                status = NodeStatus("silent", translate_text(message, language), {})
            else:
                clauses = (translate_message(clause, language) for clause in report[1].message.split("; "))
                status = report[1]._replace(message="; ".join(clauses))
            documents.append({"name": name, **status._asdict()})
        return documents
