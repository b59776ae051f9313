"""The towers and poles of a site, the spans between them, and a location relative to them."""

import re
import unicodedata
from typing import List, NamedTuple, Optional, Tuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

from grid_perception.core.strict_model import StrictModel
from grid_perception.geometry.poses import Pose

MAX_STRUCTURE_COUNT = 100_000
_MIN_GROUND_M, _MAX_GROUND_M = -600, 9000
_NAME_AFFIXES = re.compile(r"^(tower|pole|structure|no\b|第)|(号|杆塔|铁塔|电杆|塔|杆)+$|[#№\s]|^\W+")


def normalize_structure_name(name: str) -> str:
    """Return `name` in a form that is equal for "#012", "12号塔" and "Tower 12"."""
    normalized = unicodedata.normalize("NFKC", name).casefold().strip()
    while (stripped := _NAME_AFFIXES.sub("", normalized)) and stripped != normalized:
        normalized = stripped
    return re.sub(r"(?<!\d)0+(?=\d)", "", normalized)


def format_structure_label(line: str, name: str) -> str:
    """Return `name` prefixed with `line`, unless it starts with it already."""
    return name if name.startswith(f"{line} ") else f"{line} {name}".strip()


class Structure(StrictModel):
    """A tower or pole, at the WGS 84 position of its centre."""

    line: str = Field(default="", max_length=200)
    name: str = Field(min_length=1, max_length=200)
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)
    # Of the ground at its base: above the ellipsoid, as in NavSatFix, and above sea level.
    altitude_m: Optional[float] = Field(default=None, ge=_MIN_GROUND_M, le=_MAX_GROUND_M)
    elevation_m: Optional[float] = Field(default=None, ge=_MIN_GROUND_M, le=_MAX_GROUND_M)

    @property
    def label(self) -> str:
        """Return the line and the name, which identify the structure within a site."""
        return format_structure_label(self.line, self.name)

    @property
    def pose(self) -> Pose:
        """Return the structure's GPS position."""
        return Pose(self.longitude, self.latitude, gps=True)

    @model_validator(mode="after")
    def _validate_position(self) -> "Structure":
        if self.latitude == 0 and self.longitude == 0:
            raise ValueError(f"{self.label} is at 0°N 0°E, which stands for a missing position")
        return self


class Span(NamedTuple):
    """The conductors between two adjacent structures of a line."""

    start: Structure
    end: Structure
    length_m: float


class StructureLocation(BaseModel):
    """A position relative to the structures. The field names are stored in journals."""

    model_config = ConfigDict(frozen=True)

    line: str = ""
    structure: str  # the name of the structure, or of the span's nearer end
    distance_m: float = 0.0  # horizontal, from `structure`
    span: Optional[Tuple[str, str]] = None  # the names of the span's ends; None at a structure
    along_span_m: Optional[float] = None  # from the first name of `span`
    height_m: Optional[float] = None  # above the base of `structure`; None if either altitude is unknown
    shared_with: List[str] = Field(default=[])  # the labels of other lines' entries for the same structure

    @property
    def label(self) -> str:
        """Return the line with the structure or the span, such as "East N12"."""
        return format_structure_label(self.line, "–".join(self.span) if self.span else self.structure)

    def format_description(self) -> str:
        """Return the label with the distance along the span and the height, where they are known."""
        parts = [" / ".join([self.label, *self.shared_with])]
        if self.span:
            parts.append(f"{self.along_span_m:.0f} m from {self.span[0]}")
        if self.height_m is not None:
            parts.append(f"height {self.height_m:.1f} m")
        return ", ".join(parts)
