"""The data model of the work list, read from a journal."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from grid_perception.alarms.records import Alarm, Gap
from grid_perception.alarms.settings import PRIORITIES
from grid_perception.alarms.state_machine import ASSET_KINDS, sort_by_urgency
from grid_perception.alarms.structure_coverage import PHOTOGRAPHED_METADATA
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.taxonomy import LINE_DEFECT_KINDS
from grid_perception.geometry.poses import Pose
from grid_perception.journal.command_queue import read_stored_site
from grid_perception.journal.database import Journal
from grid_perception.site.model import Site
from grid_perception.site.structure_index import split_numbers
from grid_perception.site.structures import Structure

_PERSON_KIND = "no_helmet"
_LINE_TASKS = ("component", "strand")


class Entry(NamedTuple):
    """One numbered finding."""

    number: int
    alarm: Alarm

    @property
    def object_pose(self) -> Pose | None:
        """Return the object's own position, or None unless it was triangulated."""
        location = self.alarm.location
        return location.position.to_pose() if location and location.position else None

    @property
    def camera_pose(self) -> Pose | None:
        """Return the position from which the object was seen, or None if that is unknown."""
        location = self.alarm.location
        return location.camera.to_pose() if location else self.alarm.evidence.pose

    @property
    def azimuth_deg(self) -> float | None:
        """Return the bearing from `camera_pose` to the object, or None if it is unknown."""
        return self.alarm.location.azimuth_deg if self.alarm.location else None


class Stop(NamedTuple):
    """A tower or a span, with its defects, worst first."""

    line: str
    structure_names: tuple[str, ...]  # one for a tower, two for a span, none for defects without either
    entries: list[Entry]


class UninspectedInput(NamedTuple):
    """A photo, file or interval that was not inspected."""

    gap: Gap
    tasks: list[str]  # all detectors that have this gap


@dataclass
class WorkList:
    """A snapshot of a journal's open defects and of its coverage."""

    site: Site
    recording: str  # the name of the survey or the replayed bag; empty for a drone's own journal
    image_count: int  # usable photos and video frames
    last_frame_ns: int
    stops: list[Stop]  # those of one line are adjacent; the worst line, and its worst stop, come first
    people: list[Entry]  # without a helmet, which is nothing to repair
    rejected_count: int
    faults: list[Alarm]  # of the cameras, the detectors and the journal
    uninspected_inputs: list[UninspectedInput]
    unphotographed: list[Structure]  # in the site's order
    route: list[Pose]  # oldest first

    @classmethod
    def from_journal(cls, journal: Journal, max_age_h: float = 24.0) -> WorkList:
        """Read the work list from `journal`.

        Args:
            journal: An open journal.
            max_age_h: In a drone's own journal, which spans many flights, an image counts only if it is at
                most this many hours older than the last frame. Defects never expire.
        """
        site, recording = read_stored_site(journal), journal.get_metadata("recording", "")
        last_frame_ns = journal.get_metadata("last_frame_ns", 0)
        oldest_valid_ns = -math.inf if recording else last_frame_ns - max_age_h * 3600 * SECOND_NS
        stamps_by_label = journal.get_metadata(PHOTOGRAPHED_METADATA, {})
        alarms = [alarm for alarm in journal.read_alarms() if alarm.active and alarm.kind not in ASSET_KINDS]
        findings = [alarm for alarm in alarms if alarm.evidence.box and alarm.verdict != "rejected"]
        findings.sort(key=_get_severity_key)
        numbers = itertools.count(1)
        stops = [
            Stop(line, names, [Entry(next(numbers), alarm) for alarm in stop_alarms])
            for (line, names), stop_alarms in _group_by_stop(findings)
        ]
        return cls(
            site=site,
            recording=recording,
            image_count=max(journal.get_metadata("frames", {}).values(), default=0),
            last_frame_ns=last_frame_ns,
            stops=stops,
            people=[Entry(next(numbers), alarm) for alarm in findings if alarm.kind == _PERSON_KIND],
            rejected_count=sum(alarm.verdict == "rejected" for alarm in alarms),
            faults=sort_by_urgency(alarm for alarm in alarms if not alarm.evidence.box),
            uninspected_inputs=_merge_gaps(
                [gap for gap in journal.read_gaps() if gap.end_ns >= oldest_valid_ns]
            ),
            unphotographed=[
                structure
                for structure in site.structures
                if structure.label not in stamps_by_label
                or stamps_by_label[structure.label] < oldest_valid_ns
            ],
            route=[
                pose
                for stamp_ns, pose in sorted(journal.read_route(), key=lambda point: point[0])
                if stamp_ns >= oldest_valid_ns
            ],
        )

    @cached_property
    def defects(self) -> list[Entry]:
        """The entries of all stops, in order."""
        return [entry for stop in self.stops for entry in stop.entries]

    @property
    def entries(self) -> list[Entry]:
        """The defects, followed by the people."""
        return self.defects + self.people

    @cached_property
    def numbers_by_alarm_id(self) -> dict[str, int]:
        """The number of each entry, by the id of its alarm."""
        return {entry.alarm.id: entry.number for entry in self.entries}

    @property
    def is_fully_inspected(self) -> bool:
        """Whether there are usable images, and no input or structure is known to have been missed."""
        return self.image_count > 0 and not (self.faults or self.uninspected_inputs or self.unphotographed)

    def find_structure(self, entry: Entry) -> Structure | None:
        """Return the tower of `entry`, or the nearer end of its span, or None if it has neither."""
        placement = entry.alarm.placement
        return self._structures_by_name.get((placement.line, placement.structure)) if placement else None

    @cached_property
    def _structures_by_name(self) -> dict[tuple[str, str], Structure]:
        return {(structure.line, structure.name): structure for structure in self.site.structures}


def has_work_list(journal: Journal) -> bool:
    """Return whether `journal` is of a line inspection: it has structures, line images or line defects."""
    return (
        any(task in journal.get_metadata("frames", {}) for task in _LINE_TASKS)
        or bool(read_stored_site(journal).structures)
        or any(alarm.kind in LINE_DEFECT_KINDS for alarm in journal.read_alarms())
    )


def _get_severity_key(alarm: Alarm) -> tuple[Any, ...]:
    is_verified = alarm.verdict == "confirmed"
    return PRIORITIES.index(alarm.priority), not is_verified, not alarm.confirmed, -alarm.evidence.score


def _group_by_stop(alarms: list[Alarm]) -> list[tuple[tuple[str, tuple[str, ...]], list[Alarm]]]:
    """Group the defects among `alarms`, which are sorted worst first, by line and structure names."""
    groups: dict[tuple[str, tuple[str, ...]], list[Alarm]] = {}
    for alarm in alarms:
        if alarm.kind != _PERSON_KIND:
            placement = alarm.placement
            key = (placement.line, placement.span or (placement.structure,)) if placement else ("", ())
            groups.setdefault(key, []).append(alarm)
    ranks = {key: PRIORITIES.index(members[0].priority) for key, members in groups.items()}
    line_ranks: dict[tuple[str, bool], int] = {}
    for (line, names), rank in ranks.items():
        line_ranks.setdefault((line, bool(names)), rank)

    def get_sort_key(key: tuple[str, tuple[str, ...]]) -> tuple[Any, ...]:
        line, names = key
        line_key = line_ranks[line, bool(names)], not names, split_numbers(line), line
        return line_key, ranks[key], [split_numbers(name) for name in names]

    return [(key, groups[key]) for key in sorted(groups, key=get_sort_key)]


def _merge_gaps(gaps: list[Gap]) -> list[UninspectedInput]:
    """Merge the gaps that differ only in their detector."""
    inputs: dict[tuple[str, str, int, int], UninspectedInput] = {}
    for gap in gaps:
        key = gap.source, gap.reason, gap.start_ns, gap.end_ns
        tasks = inputs.setdefault(key, UninspectedInput(gap, [])).tasks
        if gap.task in tasks:  # a second photo with the same stamp, from a camera that does not name them
            inputs[(gap.id, *key[1:])] = UninspectedInput(gap, [gap.task])
        else:
            tasks.append(gap.task)
    return list(inputs.values())
