"""The interface through which the alarm engine persists its state."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Protocol

from grid_perception.alarms.records import AlarmEvent, AssetResult, Gap, OperatorCommand
from grid_perception.alarms.state_machine import AlarmStateMachine
from grid_perception.geometry.poses import Pose


@dataclass
class JournalBatch:
    """The rows that one transaction writes. An empty batch is falsy."""

    events: list[AlarmEvent] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)  # JPEGs, by `Evidence.picture`
    results: list[AssetResult] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    route: list[tuple[int, Pose]] = field(default_factory=list)  # (stamp_ns, pose)
    metadata: dict[str, Any] = field(default_factory=dict)  # JSON values, by name

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def merge_batch(self, later: JournalBatch) -> None:
        """Append the rows of `later`, whose images and metadata replace those of the same name."""
        self.events += later.events
        self.images.update(later.images)
        self.results += later.results
        self.gaps += later.gaps
        self.route += later.route
        self.metadata.update(later.metadata)


class AlarmJournal(Protocol):
    """Persistent storage for an `AlarmEngine`.

    A failed write is reported in `storage_error` and not raised, so that alarms are still published.
    """

    @property
    def storage_error(self) -> str:
        """Return why the last write failed, or "" if it succeeded."""

    @property
    def image_error(self) -> str:
        """Return why the last write dropped its images, or "" if it dropped none."""

    def open(self, state_machine: AlarmStateMachine, metadata: dict[str, Any]) -> None:
        """Store `metadata`, and restore the open alarms into `state_machine` once storage is readable."""

    def write_batch(self, batch: JournalBatch) -> None:
        """Write `batch` durably, or buffer it for the next call and set `storage_error`."""

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return the stored value of `name`, or `default`."""

    def get_image(self, name: str) -> bytes | None:
        """Return the JPEG that `Evidence.picture` calls `name`, or None."""

    def process_pending_commands(self, execute: Callable[[OperatorCommand], tuple[bool, str]]) -> None:
        """Call `execute` on each command that another process has queued, and store its reply."""

    def close(self) -> None:
        """Close the storage and release its lock."""
