"""The values of single and double points, and the addresses of the server's status points."""

from __future__ import annotations

import enum
from typing import NamedTuple

from grid_perception.site.switch_positions import BAD, INTERMEDIATE, OFF, ON

DOUBLE_POINT_NAMES = {INTERMEDIATE: "intermediate", OFF: "off", ON: "on", BAD: "bad"}
# Control rooms configure these addresses, so they never change. `status_offset` is added to each.
MAX_STATUS_ADDRESS = 199
GATEWAY_ADDRESS = 1
LINK_ADDRESSES = {"journal": 2, "rtu": 3, "mqtt": 4}
ALARM_ADDRESSES = {
    "switch_not_thrown": 101,
    "switch_mismatch": 102,
    "no_helmet": 103,
    "fuse_open": 104,
    "plate_unsealed": 105,
    "strand_defect": 106,
    "insulator_defect": 107,
    "line_obstruction": 108,
    "asset_not_seen": 109,
    "camera_blind": 110,
    "detector_silent": 111,
    "input_stale": 112,
    "journal_damaged": 113,
}


class Quality(enum.Flag):
    """The quality bits of a point."""

    GOOD = 0
    INVALID = enum.auto()
    NOT_TOPICAL = enum.auto()
    SUBSTITUTED = enum.auto()
    BLOCKED = enum.auto()


class PointValue(NamedTuple):
    """The state of a point. A single point's `value` is OFF or ON, as a double point's."""

    value: int
    quality: Quality = Quality.GOOD
    is_double: bool = True

    @classmethod
    def from_flag(cls, is_on: bool, quality: Quality = Quality.GOOD) -> PointValue:
        """Create the value of a single point."""
        return cls(ON if is_on else OFF, quality, is_double=False)

    def format_state(self) -> str:
        """Return the value's name, followed by the name of each quality bit that is set."""
        bits = [str(bit.name).lower() for bit in Quality if bit & self.quality]
        return " ".join([DOUBLE_POINT_NAMES[self.value], *bits])
