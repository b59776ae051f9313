"""An in-memory copy of a journal's alarms and reviews, which a viewer refreshes incrementally."""

from __future__ import annotations

from pathlib import Path

from grid_perception.alarms.records import Alarm, Verdict
from grid_perception.journal.database import Journal, open_journal
from grid_perception.journal.reviews import Review, get_review_key, read_reviews, resolve_review

_EVENT_BATCH_SIZE = 1000


class AlarmCache:
    """Holds the open and closed alarms of one journal. It keeps no connection, so any thread may refresh it.

    Attributes:
        alarms: The alarms by id. `refresh` replaces this dictionary, and never modifies it.
    """

    def __init__(self, data_dir: Path | str) -> None:
        self.data_dir = data_dir
        self.alarms: dict[str, Alarm] = {}
        self._reviews: dict[tuple[str, str], Review] = {}
        self._inode: int | None = None
        self._is_damaged = False
        self._last_event_id = 0
        self._review_version: object = None

    def refresh(self) -> set[str]:
        """Read what has changed, and return the ids of the alarms that are new, changed, reviewed or gone.

        Raises:
            UserError: If the journal is missing or unreadable. The cached alarms are kept.
        """
        previous_alarms, previous_reviews = self.alarms, self._reviews
        with open_journal(self.data_dir, not self._is_damaged) as journal, journal.begin_transaction():
            self._refresh_alarms(journal)
            self._is_damaged = bool(journal.damage)
            review_version = journal.inode, journal.get_review_version()
            if review_version != self._review_version:
                self._reviews, self._review_version = read_reviews(journal), review_version
        changed_ids = {alarm_id for alarm_id, _ in _find_changed_keys(previous_reviews, self._reviews)}
        return changed_ids | _find_changed_keys(previous_alarms, self.alarms)

    def get_review(self, alarm: Alarm) -> Review | None:
        """Return the stored review of the alarm's present evidence, or None."""
        return self._reviews.get(get_review_key(alarm))

    def get_verdict(self, alarm: Alarm) -> Verdict:
        """Return the alarm's verdict, or that of a review that was made after it closed."""
        review = resolve_review(alarm, self.get_review(alarm))
        return review.verdict if review else ""

    def _refresh_alarms(self, journal: Journal) -> None:
        alarms, last_event_id = self.alarms, journal.get_last_event_id()
        is_same_file = journal.inode == self._inode
        if is_same_file and last_event_id != self._last_event_id:
            events = journal.read_events_after(self._last_event_id, _EVENT_BATCH_SIZE)
            alarms = {**alarms, **{event.alarm.id: event.alarm for _, event in events}}
            is_same_file = bool(events) and events[-1][0] == last_event_id
        # The counts differ after an eviction.
        if not is_same_file or self._is_damaged or journal.damage or journal.count_alarms() != len(alarms):
            alarms = {alarm.id: alarm for alarm in journal.read_alarms(False) + journal.read_alarms()}
        self.alarms, self._inode, self._last_event_id = alarms, journal.inode, last_event_id


def _find_changed_keys(previous: dict, current: dict) -> set:
    if previous is current:
        return set()
    changed_keys = {
        key for key, value in current.items() if previous.get(key) is not value and previous.get(key) != value
    }
    return changed_keys | (previous.keys() - current.keys())
