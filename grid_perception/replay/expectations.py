"""Comparison of a replay's alarms with a user's list of expected alarms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Optional
from xml.etree import ElementTree

from pydantic import Field, field_validator, model_validator

from grid_perception.alarms.records import Alarm, AlarmEvent
from grid_perception.alarms.settings import AlarmKind
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.text import escape_control_characters
from grid_perception.replay.runner import ReplayListener, ReplayRunner


class RaisedAlarm(NamedTuple):
    """Holds an alarm and its publication time, in seconds from the start of the recording."""

    time_s: float
    alarm: Alarm


class ExpectedAlarm(StrictModel):
    """Describes one entry of an expectations file. A plain string is read as its `kind`."""

    kind: AlarmKind = Field(description="Alarm kind")
    asset: str = Field(default="", description="Asset name; empty matches any object")
    from_s: float = Field(default=0.0, ge=0, description="Recording time at which the fault becomes visible")
    within_s: Optional[float] = Field(
        default=None, gt=0, description="Maximum latency after from_s; unset for no limit"
    )
    count: int = Field(default=1, ge=1, le=200, description="Number of such alarms")

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_kind(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value

    @property
    def label(self) -> str:
        """Return the name of this expectation in reports, such as "no_helmet from 4 s"."""
        parts: list[str] = [self.kind]
        if self.asset:
            parts.append(self.asset)
        if self.from_s:
            parts.append(f"from {self.from_s:g} s")
        return " ".join(parts)

    def matches_alarm(self, raised: RaisedAlarm) -> bool:
        """Return whether `raised` has the expected kind and asset, and lies in the expected time window."""
        return (
            raised.alarm.kind == self.kind
            and self.asset in ("", raised.alarm.subject.asset)
            and 0 <= raised.time_s - self.from_s <= (self.within_s or math.inf)
        )


class Expectations(StrictModel):
    """Holds the contents of an expectations file. A plain list is read as its `alarms`."""

    format_version: int = Field(default=1, description="Version of the file format")
    alarms: List[ExpectedAlarm] = Field(description="Alarms that the replay must raise")
    max_false_alarms: Optional[int] = Field(
        default=None, ge=0, description="Maximum number of unexpected alarms; unset for no limit"
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_list(cls, value: Any) -> Any:
        return {"alarms": value} if isinstance(value, list) else value

    @field_validator("format_version")
    @classmethod
    def _check_format_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError(f"this list has format {version}; this release reads format 1")
        return version


class RaisedAlarmCollector(ReplayListener):
    """Collects the alarms that a replay raises in `alarms`."""

    def __init__(self) -> None:
        self.alarms: list[RaisedAlarm] = []

    def on_alarm_events(self, events: list[AlarmEvent], replay: ReplayRunner) -> None:
        """Append new alarms, and update those that have since been matched with an asset."""
        for event in events:
            if event.event == "raised":
                self.alarms.append(RaisedAlarm(replay.elapsed_s, event.alarm))
            elif event.event == "named":
                for index, raised in enumerate(self.alarms):
                    if raised.alarm.id == event.alarm.id:
                        self.alarms[index] = RaisedAlarm(raised.time_s, event.alarm)


@dataclass
class AlarmComparison:
    """Holds the result of `compare_alarms`."""

    pairs: list[tuple[ExpectedAlarm, RaisedAlarm | None]]  # None for a missed alarm
    false_alarms: list[RaisedAlarm]
    duration_s: float
    max_false_alarms: int | None

    @property
    def has_too_many_false_alarms(self) -> bool:
        """Return whether the number of false alarms exceeds `max_false_alarms`."""
        return self.max_false_alarms is not None and len(self.false_alarms) > self.max_false_alarms

    @property
    def passed(self) -> bool:
        """Return whether every expected alarm was raised, without too many false alarms."""
        return all(raised is not None for _, raised in self.pairs) and not self.has_too_many_false_alarms

    def format_lines(self) -> Iterator[str]:
        """Yield one line per expectation and per false alarm, followed by the totals and latencies."""
        latencies_s = []
        for expected, raised in self.pairs:
            if raised is None:
                yield f"MISSED  {expected.label}"
            else:
                latencies_s.append(raised.time_s - expected.from_s)
                yield f"found   {expected.label}, after {latencies_s[-1]:.1f} s"
        yield from self._format_false_alarms()
        yield f"missed alarms: {len(self.pairs) - len(latencies_s)} of {len(self.pairs)}"
        false_count = len(self.false_alarms)
        hourly_rate = false_count * 3600 / max(self.duration_s, 1)
        yield f"false alarms: {false_count} in {self.duration_s:.0f} s, or {hourly_rate:.1f} an hour"
        if latencies_s:
            mean_latency_s = sum(latencies_s) / len(latencies_s)
            yield f"time to alarm: mean {mean_latency_s:.1f} s, longest {max(latencies_s):.1f} s"

    def write_junit(self, path: Path, suite_name: str) -> None:
        """Write JUnit XML to `path`, with one test case per expectation and one for the false alarms."""
        suite = ElementTree.Element("testsuite", name=suite_name, tests=str(len(self.pairs) + 1), errors="0")
        for expected, raised in self.pairs:
            latency_s = raised.time_s - expected.from_s if raised else 0
            case = ElementTree.SubElement(
                suite, "testcase", classname=suite_name, name=expected.label, time=f"{latency_s:.3f}"
            )
            if raised is None:
                ElementTree.SubElement(case, "failure", message="this alarm was not raised")
        case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name="false alarms")
        if self.has_too_many_false_alarms:
            ElementTree.SubElement(case, "failure", message="\n".join(self._format_false_alarms()))
        suite.set("failures", str(len(suite.findall("testcase/failure"))))
        ElementTree.SubElement(suite, "system-out").text = "\n".join(self.format_lines())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(escape_control_characters(ElementTree.tostring(suite, encoding="unicode")), "utf-8")

    def _format_false_alarms(self) -> list[str]:
        return [
            f"FALSE   {alarm.kind} at {time_s:.1f} s: {alarm.message}" for time_s, alarm in self.false_alarms
        ]


def compare_alarms(
    expectations: Expectations, raised_alarms: list[RaisedAlarm], duration_s: float
) -> AlarmComparison:
    """Pair expectations with raised alarms by maximum bipartite matching.

    Each alarm satisfies at most one expectation, so a duplicate alarm counts as a false alarm.

    Args:
        expectations: The expected alarms.
        raised_alarms: The alarms that the replay raised.
        duration_s: The length of the recording, for the false alarm rate.
    """
    expected_alarms = [expected for expected in expectations.alarms for _ in range(expected.count)]
    expectation_by_alarm: dict[int, int] = {}  # indices into raised_alarms and expected_alarms

    def find_augmenting_path(expectation_index: int, visited_alarms: set[int]) -> bool:
        """Assign an unmatched alarm, or else one whose expectation can be reassigned."""
        expected = expected_alarms[expectation_index]
        candidates = [index for index, raised in enumerate(raised_alarms) if expected.matches_alarm(raised)]
        for alarm_index in sorted(candidates, key=lambda index: index in expectation_by_alarm):
            if alarm_index in visited_alarms:
                continue
            visited_alarms.add(alarm_index)
            current_expectation = expectation_by_alarm.get(alarm_index)
            if current_expectation is None or find_augmenting_path(current_expectation, visited_alarms):
                expectation_by_alarm[alarm_index] = expectation_index
                return True
        return False

    unmatchable: list[ExpectedAlarm] = []  # If one copy of an expectation fails, later copies fail too.
    for index, expected in enumerate(expected_alarms):
        if expected not in unmatchable and not find_augmenting_path(index, set()):
            unmatchable.append(expected)
    alarm_by_expectation = {
        expectation_index: raised_alarms[alarm_index]
        for alarm_index, expectation_index in expectation_by_alarm.items()
    }
    pairs = [(expected, alarm_by_expectation.get(index)) for index, expected in enumerate(expected_alarms)]
    false_alarms = [raised for index, raised in enumerate(raised_alarms) if index not in expectation_by_alarm]
    return AlarmComparison(pairs, false_alarms, duration_s, expectations.max_false_alarms)
