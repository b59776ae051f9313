"""Derives each asset's position from the points of an RTU."""

from __future__ import annotations

from typing import Mapping, Sequence, Tuple

from grid_perception.gateway.point_list import Point
from grid_perception.gateway.point_values import PointValue, Quality
from grid_perception.site.model import normalize_position_name
from grid_perception.site.switch_positions import BAD, INTERMEDIATE, ON

Address = Tuple[int, int]  # the common address and the IOA
_OPPOSITE_POSITIONS = {"on": "off", "off": "on"}


class PositionMapper:
    """Maps point values to the position names of a ScadaPositions message."""

    def __init__(self, points: Sequence[Point], default_common_address: int) -> None:
        self.points = {(point.common_address or default_common_address, point.ioa): point for point in points}
        self._addresses_by_asset: dict[str, list[Address]] = {}
        for address, point in self.points.items():
            self._addresses_by_asset.setdefault(point.asset, []).append(address)

    def compute_positions(self, values: Mapping[Address, PointValue]) -> dict[str, str]:
        """Return each asset's position, which is "" if any of its points is missing or not good."""
        return {
            asset: self._compute_position(addresses, values)
            for asset, addresses in self._addresses_by_asset.items()
        }

    def _compute_position(self, addresses: list[Address], values: Mapping[Address, PointValue]) -> str:
        active_positions, is_in_transit = [], False
        for address in addresses:
            point, value = self.points[address], values.get(address)
            if value is None or value.quality != Quality.GOOD or value.value == BAD:
                return ""
            if value.value == INTERMEDIATE:
                is_in_transit = True
            elif (value.value == ON) != point.invert:
                active_positions.append(point.position)
        if active_positions:
            return active_positions[0] if len(active_positions) == 1 and not is_in_transit else ""
        if is_in_transit or len(addresses) > 1:
            return "intermediate"
        return _OPPOSITE_POSITIONS.get(normalize_position_name(point.position), "")
