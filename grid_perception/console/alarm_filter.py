"""Selects the rows of the alarm list."""

from __future__ import annotations

from typing import Iterable, Literal, Optional

from pydantic import Field

from grid_perception.alarms.records import Alarm, AlarmState
from grid_perception.console.alarm_index import AlarmEntry
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.translation import translate_message

_UNACKNOWLEDGED_STATES = {AlarmState.UNACKNOWLEDGED, AlarmState.RETURNED_UNACKNOWLEDGED}
_STATES_BY_VIEW = {
    "current": {*_UNACKNOWLEDGED_STATES, AlarmState.ACKNOWLEDGED},
    "unacknowledged": _UNACKNOWLEDGED_STATES,
    "suppressed": {AlarmState.SHELVED, AlarmState.OUT_OF_SERVICE, AlarmState.SUPPRESSED},
    "closed": {AlarmState.NORMAL},
}


class AlarmFilter(StrictModel):
    """The query string of the alarm list. An empty value selects everything."""

    view: Literal["current", "unacknowledged", "suppressed", "closed"] = "current"
    priority: str = ""
    kind: str = ""
    source: Optional[int] = None
    search: str = Field(default="", max_length=200)
    offset: int = Field(default=0, ge=0)

    def select_rows(self, entries: Iterable[AlarmEntry], language: str) -> list[list[AlarmEntry]]:
        """Return the matching entries in order, one list for each row.

        The members of an alarm flood share one row, so that they do not bury the other alarms.
        A filter by kind or text lists each of them.
        """
        states, words = _STATES_BY_VIEW[self.view], self.search.casefold().split()
        collapses_floods = not (self.kind or words) and self.view in ("current", "unacknowledged")
        rows: dict[tuple[int, str], list[AlarmEntry]] = {}
        for entry in entries:
            alarm = entry.alarm
            if (
                alarm.state in states
                and self.priority in ("", alarm.priority)
                and self.kind in ("", alarm.kind)
                and self.source in (None, entry.source_index)
                and (not words or _contains_words(alarm, words, language))
            ):
                row_id = alarm.group if alarm.group and collapses_floods else alarm.id
                rows.setdefault((entry.source_index, row_id), []).append(entry)
        return list(rows.values())


def _contains_words(alarm: Alarm, words: list[str], language: str) -> bool:
    fields = (
        *(alarm.id, alarm.message, translate_message(alarm.message, language), alarm.user, alarm.note),
        *(alarm.subject.asset, alarm.subject.station, alarm.evidence.camera, alarm.evidence.frame_id),
        alarm.placement.label if alarm.placement else "",
    )
    text = " ".join(fields).casefold()
    return all(word in text for word in words)
