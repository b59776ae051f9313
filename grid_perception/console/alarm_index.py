"""The alarms of all journals as one list, which follows the journals and wakes the waiting requests."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter
from typing import AsyncIterator, NamedTuple, Sequence

from grid_perception.alarms.records import Alarm, AlarmState, Verdict
from grid_perception.alarms.state_machine import sort_by_urgency
from grid_perception.console.journal_source import JournalSource
from grid_perception.console.protocol import RequestError, run_in_thread
from grid_perception.core.translation import N_

_POLL_INTERVAL_S = 0.2
_logger = logging.getLogger(__name__)


class AlarmEntry(NamedTuple):
    """An alarm, and the index of its journal."""

    source_index: int
    alarm: Alarm
    verdict: Verdict
    reviewed_ns: int  # 0 without a stored review

    @property
    def version(self) -> str:
        """Return a token that changes when an operator acts on the alarm, or it is raised again."""
        return f"{self.alarm.raised_ns}-{self.alarm.user_ns}-{self.reviewed_ns}"

    @property
    def is_reviewable(self) -> bool:
        """Return whether the alarm has a detection and an image, and was not merged into another."""
        evidence = self.alarm.evidence
        return evidence.box is not None and bool(evidence.picture) and not self.alarm.merged_into


class _Snapshot(NamedTuple):
    entries: list[AlarmEntry]
    review_queue: list[AlarmEntry]
    active_counts: Counter[str]
    unacknowledged_counts: Counter[str]
    annunciated_keys: set[tuple[int, str, int]]  # of the unacknowledged high-priority alarms


class AlarmIndex:
    """Merges the alarms of `sources`. Create and use it on the event loop.

    Attributes:
        revision: Increases with every change, also from one run to the next.
        annunciation_revision: The last `revision` at which a high-priority alarm became unacknowledged.
    """

    def __init__(self, sources: Sequence[JournalSource]) -> None:
        self.sources = sources
        self.revision = time.time_ns() // 10**6
        self.annunciation_revision = 0
        self._snapshot = _Snapshot([], [], Counter(), Counter(), set())
        self._changed = asyncio.Event()
        self._refresh_lock = asyncio.Lock()
        self._command_locks = [asyncio.Lock() for _ in sources]

    @property
    def entries(self) -> list[AlarmEntry]:
        """Return the open alarms, most urgent first, and then the closed ones, newest first."""
        return self._snapshot.entries

    @property
    def review_queue(self) -> list[AlarmEntry]:
        """Return the reviewable entries without a verdict, in the order of `entries`."""
        return self._snapshot.review_queue

    def count_alarms(self) -> dict[str, Counter[str]]:
        """Return the numbers of alarms that require action, and of unacknowledged ones, by priority."""
        return {
            "active": self._snapshot.active_counts,
            "unacknowledged": self._snapshot.unacknowledged_counts,
        }

    def get_source(self, source_index: int) -> JournalSource:
        """Return the source at `source_index`, or raise RequestError."""
        if not 0 <= source_index < len(self.sources):
            raise RequestError(404, N_("There is no such journal."))
        return self.sources[source_index]

    def get_entry(self, source_index: int, alarm_id: str) -> AlarmEntry:
        """Return the entry of one alarm, or raise RequestError."""
        alarm = self.get_source(source_index).alarms.get(alarm_id)
        if alarm is None:
            raise RequestError(404, N_("The journal has no alarm {id}."), id=alarm_id)
        return self._create_entry(source_index, alarm)

    async def refresh(self) -> None:
        """Read the changes of every journal."""
        async with self._refresh_lock:
            snapshot = await run_in_thread(self._read_snapshot)
            if snapshot is None:
                return
            self.revision += 1
            if snapshot.annunciated_keys - self._snapshot.annunciated_keys:
                self.annunciation_revision = self.revision
            self._snapshot = snapshot
            self._changed.set()
            self._changed = asyncio.Event()

    async def follow_journals(self) -> None:
        """Call `refresh` periodically until cancelled."""
        while True:
            try:
                await self.refresh()
            except Exception as error:  # The page must show that its list is no longer current.
                _logger.exception("cannot refresh the alarms")
                for source in self.sources:
                    source.error = repr(error)
            await asyncio.sleep(_POLL_INTERVAL_S)

    async def wait_for_change(self, revision: int, timeout_s: float) -> None:
        """Return when `self.revision` differs from `revision`, or after `timeout_s`."""
        if revision == self.revision:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), timeout_s)

    @contextlib.asynccontextmanager
    async def lock_source(self, source_index: int) -> AsyncIterator[JournalSource]:
        """Yield a refreshed source that no other request changes meanwhile, and refresh it afterwards."""
        source = self.get_source(source_index)
        async with self._command_locks[source_index]:
            await self.refresh()
            try:
                yield source
            finally:
                await self.refresh()

    def _create_entry(self, source_index: int, alarm: Alarm) -> AlarmEntry:
        cache = self.sources[source_index].cache
        review = cache.get_review(alarm)
        if review is None:
            return AlarmEntry(source_index, alarm, alarm.verdict, 0)
        return AlarmEntry(source_index, alarm, cache.get_verdict(alarm), review.reviewed_ns)

    def _read_snapshot(self) -> _Snapshot | None:
        """Refresh every source, and return the merged alarms, or None if none has changed."""
        changed_sources = [source for source in self.sources if source.refresh()]
        if not changed_sources:
            return None
        entries_by_identity = {
            id(alarm): self._create_entry(source_index, alarm)
            for source_index, source in enumerate(self.sources)
            for alarm in source.alarms.values()
        }
        alarms = [entry.alarm for entry in entries_by_identity.values()]
        open_alarms = sort_by_urgency(alarm for alarm in alarms if alarm.state is not AlarmState.NORMAL)
        closed_alarms = [alarm for alarm in alarms if alarm.state is AlarmState.NORMAL]
        closed_alarms.sort(key=lambda alarm: -alarm.raised_ns)
        entries = [entries_by_identity[id(alarm)] for alarm in open_alarms + closed_alarms]
        unacknowledged = [entry for entry in entries if entry.alarm.awaits_acknowledgement]
        return _Snapshot(
            entries=entries,
            review_queue=[entry for entry in entries if entry.is_reviewable and not entry.verdict],
            active_counts=Counter(alarm.priority for alarm in open_alarms if alarm.requires_action),
            unacknowledged_counts=Counter(entry.alarm.priority for entry in unacknowledged),
            annunciated_keys={
                (entry.source_index, entry.alarm.id, entry.alarm.raised_ns)
                for entry in unacknowledged
                if entry.alarm.priority == "high"
            },
        )
