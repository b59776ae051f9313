"""The `journal_damaged` alarm, which readers and recoveries create outside the state machine."""

from __future__ import annotations

import time

from grid_perception.alarms.records import Alarm, Evidence, Subject

DAMAGE_KIND = "journal_damaged"


def create_damage_alarm(message: str) -> Alarm:
    """Return a `journal_damaged` alarm with a subject of its own, stamped with the wall clock."""
    now_ns = time.time_ns()
    return Alarm(
        id="journal",
        kind=DAMAGE_KIND,
        priority="high",
        subject=Subject(key=f"journal:{now_ns}"),
        message=message,
        raised_ns=now_ns,
        evidence=Evidence(stamp_ns=now_ns),
    )
