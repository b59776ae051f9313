"""The site file: the stations at which a robot stops, their assets, and the structures of a line."""

import itertools
import logging
from collections import Counter
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional, Tuple, TypeVar, Union

from pydantic import Field, field_validator, model_validator

from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.table_files import convert_table_errors, read_limited_bytes
from grid_perception.core.text import escape_control_characters
from grid_perception.core.yaml_files import format_suggestion, load_yaml
from grid_perception.geometry.poses import Pose, compute_angle_difference_deg
from grid_perception.site.camera_direction import CameraDirection
from grid_perception.site.structure_files import STRUCTURE_FILE_SUFFIXES, read_structures
from grid_perception.site.structures import MAX_STRUCTURE_COUNT, Structure
from grid_perception.sources.photos import read_photo

Box = Tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels

_logger = logging.getLogger(__name__)

SITE_FORMAT = 1
_POSITION_SYNONYMS = {"open": "off", "closed": "on", "分": "off", "分闸": "off", "合": "on", "合闸": "on"}
_RESERVED_POSITION_NAMES = ("intermediate", "uncertain", "unreadable")


def normalize_position_name(name: str) -> str:
    """Return `name` in lower case, with the synonyms of "on" and "off" replaced by those two.

    SCADA and the site file may differ in both respects.
    """
    lower_case = name.strip().lower()
    return _POSITION_SYNONYMS.get(lower_case, lower_case)


class Asset(StrictModel):
    """A named switch, with its box in the station's reference image and its valid positions."""

    name: str = Field(min_length=1)
    box: Box
    positions: Dict[str, float] = Field(default={})  # degrees on the plate, counter-clockwise from +x
    expected: str = ""
    tolerance_deg: Optional[float] = Field(default=None, gt=0, lt=45)
    travel_time_s: Optional[float] = Field(default=None, ge=0)

    def find_position(self, name: str) -> str:
        """Return the key of `positions` that is equivalent to `name`, or "" if there is none."""
        normalized = normalize_position_name(name)
        return next((key for key in self.positions if normalize_position_name(key) == normalized), "")

    @model_validator(mode="after")
    def _validate_box_and_positions(self) -> "Asset":
        x1, y1, x2, y2 = self.box
        if x1 >= x2 or y1 >= y2:
            raise ValueError(f"{self.name}: a box is [x1, y1, x2, y2], with x1 < x2 and y1 < y2")
        if self.expected and not self.find_position(self.expected):
            hint = format_suggestion(self.expected, self.positions)
            raise ValueError(f"{self.name}: expected is {self.expected}, which is not in its positions{hint}")
        for name in self.positions:
            if normalize_position_name(name) in _RESERVED_POSITION_NAMES:
                raise ValueError(f"{self.name}: {name} is reserved and cannot be a key of positions")
        for (first, first_deg), (second, second_deg) in itertools.combinations(self.positions.items(), 2):
            is_same_angle = compute_angle_difference_deg(first_deg, second_deg) < 1
            if is_same_angle or normalize_position_name(first) == normalize_position_name(second):
                raise ValueError(f"{self.name}: {first} and {second} are the same position")
        return self


class StationPose(StrictModel):
    """A station's pose as the site file gives it: in the map frame, or as a GPS fix."""

    x: Optional[float] = None
    y: Optional[float] = None
    yaw_deg: Optional[float] = None
    latitude: Optional[float] = Field(default=None, ge=-90, le=90)
    longitude: Optional[float] = Field(default=None, ge=-180, le=180)

    def to_pose(self) -> Pose:
        """Convert to a `Pose`.

        Raises:
            ValueError: Unless exactly one of the pairs (x, y) and (latitude, longitude) is set.
        """
        if self.x is not None and self.y is not None and self.latitude is None and self.longitude is None:
            return Pose(self.x, self.y, self.yaw_deg)
        if self.latitude is not None and self.longitude is not None and self.x is None and self.y is None:
            return Pose(self.longitude, self.latitude, gps=True)
        raise ValueError("a pose has x and y, or else latitude and longitude")

    @model_validator(mode="after")
    def _validate_coordinates(self) -> "StationPose":
        self.to_pose()
        return self


class View(StrictModel):
    """One direction of a station's camera, with its reference image and the assets visible in that image."""

    name: str = Field(min_length=1)
    # Of the optical axis in the base frame, with the robot at the station's pose.
    pan_deg: Optional[float] = Field(default=None, ge=-360, le=360)  # to the left
    tilt_deg: Optional[float] = Field(default=None, ge=-90, le=90)  # upwards
    picture: Path
    assets: List[Asset] = Field(min_length=1)

    @property
    def direction(self) -> Optional[CameraDirection]:
        """Return the camera's direction, or None if the site file gives none."""
        if self.pan_deg is None or self.tilt_deg is None:
            return None
        return CameraDirection(self.pan_deg, self.tilt_deg)

    @model_validator(mode="after")
    def _validate_direction(self) -> "View":
        if (self.pan_deg is None) != (self.tilt_deg is None):
            raise ValueError(f"view {self.name} needs both pan_deg and tilt_deg, or neither")
        return self


class Station(StrictModel):
    """A stop on the patrol, with one reference image and its assets, or with a pan-tilt camera's views."""

    name: str = Field(min_length=1)
    confirmed: bool = True  # false in a draft that no person has checked
    pose: Optional[StationPose] = None
    # Nav2's goal tolerance of 25 cm and 14°, plus AMCL's minimum motion between two pose updates.
    tolerance_m: float = Field(default=0.5, gt=0)
    tolerance_deg: float = Field(default=25.0, gt=0, le=180)
    picture: Optional[Path] = None  # the reference image, relative to the site file
    assets: List[Asset] = Field(default=[])
    views: List[View] = Field(default=[])

    @property
    def all_assets(self) -> List[Asset]:
        """Return the station's own assets, or those of all its views."""
        return self.assets or [asset for view in self.views for asset in view.assets]

    def list_views(self) -> List[View]:
        """Return `views`, or for a fixed camera one view with the name "", if the station has assets."""
        if self.assets:
            return [View.model_construct(name="", picture=self.picture, assets=self.assets)]
        return self.views

    def get_view(self, name: str) -> View:
        """Return the view called `name`.

        Raises:
            UserError: If the station has no such view.
        """
        views = {view.name: view for view in self.views}
        if name not in views:
            raise UserError(f"station {self.name} has no view {name}{format_suggestion(name, views)}")
        return views[name]

    @property
    def target_pose(self) -> Optional[Pose]:
        """Return the pose at which the robot should stop, or None if the site file gives none."""
        return self.pose.to_pose() if self.pose else None

    @model_validator(mode="after")
    def _validate_reference_image(self) -> "Station":
        if self.views and (self.assets or self.picture):
            raise ValueError(f"station {self.name} has views, so its picture and assets belong in a view")
        _check_unique_names(f"view {view.name} of station {self.name}" for view in self.views)
        if self.assets and not self.picture:
            raise ValueError(f"station {self.name} needs the picture that its assets' boxes refer to")
        return self


class Site(StrictModel):
    """The content of a site file."""

    format_version: int = SITE_FORMAT
    name: str = ""
    frame_id: str = "map"  # of the stations' poses
    stations: List[Station] = Field(default=[])
    structures: List[Structure] = Field(default=[], max_length=MAX_STRUCTURE_COUNT)
    structure_files: List[Path] = Field(default=[])  # `load_site` moves their entries to `structures`
    geoid_height_m: Optional[float] = Field(default=None, ge=-110, le=90)  # of sea level, above the ellipsoid

    @property
    def has_views(self) -> bool:
        """Return whether any station has the views of a pan-tilt camera."""
        return any(station.views for station in self.stations)

    @property
    def assets(self) -> Dict[str, Asset]:
        """Return the assets of all stations, keyed by name."""
        return {asset.name: asset for station in self.stations for asset in station.all_assets}

    @property
    def station_of_asset(self) -> Dict[str, str]:
        """Return the mapping from asset name to station name."""
        return {asset.name: station.name for station in self.stations for asset in station.all_assets}

    def get_station(self, name: str) -> Station:
        """Return the station called `name`.

        Raises:
            UserError: If the site has no such station.
        """
        stations = {station.name: station for station in self.stations}
        if name not in stations:
            hint = format_suggestion(name, stations) or ": no site file is loaded"
            raise UserError(f"there is no station {name}{hint}")
        return stations[name]

    @field_validator("format_version")
    @classmethod
    def _validate_format_version(cls, version: int) -> int:
        if version != SITE_FORMAT:
            raise ValueError(
                f"this is a site file of format {version}; this release reads format {SITE_FORMAT}"
            )
        return version

    @field_validator("structure_files", mode="before")
    @classmethod
    def _accept_single_path(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str) else paths

    @field_validator("structures", mode="before")
    @classmethod
    def _reject_path(cls, structures: Any) -> Any:
        if isinstance(structures, str):
            raise ValueError(f"structures is a list; for a file, write structure_files: {structures}")
        return structures

    @model_validator(mode="after")
    def _validate_unique_names(self) -> "Site":
        _check_unique_names(f"station {station.name}" for station in self.stations)
        _check_unique_names(
            f"asset {asset.name}" for station in self.stations for asset in station.all_assets
        )
        _check_unique_names(f"structure {structure.label}" for structure in self.structures)
        return self


def _check_unique_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name} is listed twice")


NO_SITE = Site(stations=[])
_ImageOwner = TypeVar("_ImageOwner", Station, View)


def load_site(path: Union[Path, str, None]) -> Site:
    """Load a site file with its structure files, and resolve and validate its reference images.

    Args:
        path: A site file, or a structure list, which gives a site without stations.

    Returns:
        The site, or `NO_SITE` if `path` is None or empty.

    Raises:
        UserError: If a file is invalid, a station is unconfirmed, or a reference image cannot be read.
    """
    if not path:
        return NO_SITE
    path = Path(path).expanduser()
    # JSON is also YAML, so a .json file may be a site file.
    if path.suffix.lower() in STRUCTURE_FILE_SUFFIXES and not _is_json_site_file(path):
        site = Site(structure_files=[Path(path.name)])
    else:
        site = load_yaml(path, Site)
    if not site.model_fields_set & {"stations", "structures", "structure_files"}:
        raise UserError(f"{path}:1: stations is missing, and so are structures and structure_files")
    unconfirmed = [station.name for station in site.stations if not station.confirmed]
    if unconfirmed:
        raise UserError(
            f"{path}: still a draft. Check {', '.join(unconfirmed)} against the labelled images, "
            "then set `confirmed: true` on each"
        )
    stations = []
    for station in site.stations:
        views = [_resolve_reference_image(view, path.parent) for view in station.views]
        stations.append(_resolve_reference_image(station, path.parent).model_copy(update={"views": views}))
    structures = _collect_structures(site, path)
    return site.model_copy(update={"stations": stations, "structures": structures, "structure_files": []})


def _is_json_site_file(path: Path) -> bool:
    with convert_table_errors(path):
        return path.suffix.lower() == ".json" and b'"Feature' not in read_limited_bytes(path)


def _collect_structures(site: Site, site_path: Path) -> List[Structure]:
    """Return the inline structures and those of the files, with `altitude_m` derived where it is missing."""
    structures = list(site.structures)
    for path in site.structure_files:
        default_line = path.stem if len(site.structure_files) > 1 else ""
        for structure in read_structures(site_path.parent / path):
            structures.append(structure.model_copy(update={"line": structure.line or default_line}))
        if len(structures) > MAX_STRUCTURE_COUNT:
            raise UserError(f"{site_path}: more than the limit of {MAX_STRUCTURE_COUNT} structures")
    try:
        _check_unique_names(f"structure {structure.label}" for structure in structures)
    except ValueError as error:
        raise UserError(escape_control_characters(f"{site_path}: {error}")) from error
    for index, structure in enumerate(structures):
        if structure.altitude_m is None and structure.elevation_m is not None:
            if site.geoid_height_m is None:
                _logger.warning("%s: heights on structures need geoid_height_m in the site file", site_path)
                break
            altitude_m = structure.elevation_m + site.geoid_height_m
            structures[index] = structure.model_copy(update={"altitude_m": altitude_m})
    return structures


def _resolve_reference_image(owner: _ImageOwner, directory: Path) -> _ImageOwner:
    """Return `owner` with its image path joined to `directory`, after checking the assets' boxes."""
    if owner.picture is None:
        return owner
    image_path = directory / owner.picture
    width, height = read_photo(image_path).size_wh
    for asset in owner.assets:
        x1, y1, x2, y2 = asset.box
        is_centre_outside = x1 + x2 > 2 * width or y1 + y2 > 2 * height
        if is_centre_outside or x2 - x1 < 2:
            raise UserError(
                f"the box of {asset.name} is not in pixels of {image_path}, which is {width}x{height}"
            )
    return owner.model_copy(update={"picture": image_path})
