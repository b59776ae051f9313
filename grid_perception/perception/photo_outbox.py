"""Retention of photo results until the alarm node has received them."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import AbstractSet, Callable

from grid_perception.core.detections import Detections
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.core.translation import N_

MAX_RESULT_COUNT = 500
MAX_JPEG_BYTES = 128 * 10**6


class PhotoOutbox:
    """Publishes photo results, and publishes them again for a receiver that starts later. Thread-safe.

    Delivery is at least once. Beyond `MAX_RESULT_COUNT` or `MAX_JPEG_BYTES`, the oldest result without a
    violation is dropped, or else the oldest result. The next receiver is told the number that was dropped.

    Args:
        publish: Sends one result to the current subscribers.
        is_acknowledged: Returns whether the current subscribers have acknowledged all published results.

    Attributes:
        dropped_count: The number of results that were dropped without an acknowledgement.
    """

    def __init__(self, publish: Callable[[Observation], None], is_acknowledged: Callable[[], bool]) -> None:
        self.dropped_count = 0
        self._publish = publish
        self._is_acknowledged = is_acknowledged
        self._lock = threading.Lock()
        self._results: list[Observation] = []
        self._drop_report: Observation | None = None
        self._reported_drop_count = 0
        self._discovered_ids: AbstractSet[bytes] = frozenset()
        self._connected_ids: AbstractSet[bytes] = frozenset()

    @property
    def retained_count(self) -> int:
        """Return the number of results that await an acknowledgement."""
        return len(self._results)

    def publish_result(self, observation: Observation) -> None:
        """Publish `observation`, and retain it."""
        with self._lock:
            self._results.append(observation)
            while (
                len(self._results) > MAX_RESULT_COUNT
                or sum(len(result.jpeg or b"") for result in self._results) > MAX_JPEG_BYTES
            ):
                self._drop_result()
            self._publish(observation)

    def update_receivers(self, receiver_ids: AbstractSet[bytes]) -> None:
        """Resend the retained results to a new receiver, or release them once acknowledged.

        Call it about once a second. A receiver counts from its second call, since it is discovered before
        it is matched with the publisher.
        """
        with self._lock:
            connected_ids = receiver_ids & self._discovered_ids
            has_new_receiver = bool(connected_ids - self._connected_ids)
            if has_new_receiver:
                for result in (self._drop_report, *self._results):
                    if result is not None:
                        self._publish(result)
            elif connected_ids and connected_ids == receiver_ids and self._is_acknowledged():
                self._results.clear()
                self._drop_report, self._reported_drop_count = None, self.dropped_count
            self._discovered_ids, self._connected_ids = receiver_ids, connected_ids

    def _drop_result(self) -> None:
        dropped = min(self._results, key=_has_violation)
        self._results.remove(dropped)
        self.dropped_count += 1
        count = self.dropped_count - self._reported_drop_count
        self._drop_report = replace(
            dropped,
            frame_status=FrameStatus.NOT_INSPECTED,
            size_wh=(0, 0),
            detections=Detections(dropped.detections.class_names),
            jpeg=None,
            detail=N_("{count} photo results were dropped while the alarm node was unreachable").format(
                count=count
            ),
        )


def _has_violation(observation: Observation) -> bool:
    return any(class_name in VIOLATION_CLASSES for class_name in observation.detections.names)
