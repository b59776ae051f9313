"""The positions and times of a video's frames, from the DJI subtitle file (.SRT) beside it."""

from __future__ import annotations

import bisect
import logging
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import AltitudeDatum, Capture
from grid_perception.geometry.geodesy import GeodeticPosition, compute_enu_offset_m, is_valid_fix
from grid_perception.geometry.geotags import build_geotag_pose, build_nominal_model
from grid_perception.geometry.pose_messages import GPS_ACCURACY
from grid_perception.geometry.poses import METRES_PER_DEGREE, compute_angle_difference_deg
from grid_perception.sources.capture_time import find_date_time, infer_utc_offset_s, to_unix_time_ns

MAX_SUBTITLE_BYTES = 256 << 20  # An hour at 60 Hz takes about 70 MB.
_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_TIMECODE = r"(\d{1,3}):(\d\d):(\d\d[,.]\d{1,3})"
_INTERVAL_PATTERN = re.compile(rf"{_TIMECODE} *--> *{_TIMECODE}")
_FIELD_PATTERN = re.compile(rf"\b([A-Za-z_]{{1,20}}) ?: ?{_NUMBER}")
# Longitude comes first, except on the Matrice 300, whose third value ends in a capital M.
_COORDINATES_PATTERN = re.compile(rf"\b(?:GPS|RTK) ?\({_NUMBER}, ?{_NUMBER}(?:, ?[-+\d.]+(M?))?")
_HEIGHT_PATTERN = re.compile(rf"\bH[ =]{_NUMBER}m")
_GIMBAL_PATTERN = re.compile(rf"G\.PRY ?\({_NUMBER}[^,]{{0,3}}, ?{_NUMBER}[^,]{{0,3}}, ?{_NUMBER}")
_MAX_ENTRY_AGE_S = 1.0  # after the end of its interval
_FOCAL_LENGTH_SIGMA = 0.1  # Video modes crop the sensor by unrecorded amounts.
_logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    start_s: float
    end_s: float
    local_time: datetime | None
    position: GeodeticPosition | None
    datum: AltitudeDatum
    resolution_m: float  # of the printed coordinates
    height_above_takeoff_m: float | None
    gimbal_deg: tuple[float, float, float] | None  # heading, elevation, roll
    equivalent_focal_length_mm: float


def find_subtitle_path(video_path: Path) -> Path | None:
    """Return the .SRT file with the name of `video_path`, or None."""
    paths = (video_path.with_suffix(suffix) for suffix in (".SRT", ".srt"))
    return next((path for path in paths if path.is_file()), None)


class VideoTelemetry:
    """Looks up the capture of each frame of one video. Without usable subtitles, all captures are empty.

    Args:
        video_path: The video.
        creation_time: The container's tag of that name, which is in UTC, or "".
    """

    def __init__(self, video_path: Path, creation_time: str = "") -> None:
        path = find_subtitle_path(video_path)
        self._entries = _read_entries(path) if path else []
        self._starts_s = [entry.start_s for entry in self._entries]
        first = next((entry for entry in self._entries if entry.local_time), None)
        self._start_time = first and first.local_time and first.local_time - timedelta(seconds=first.start_s)
        utc_time = find_date_time(creation_time)
        self._utc_offset_s = None
        if self._start_time and utc_time:
            # Some drones write their local time into that tag, so equal times are no evidence of UTC.
            self._utc_offset_s = infer_utc_offset_s(self._start_time, utc_time) or None
        self._start_ns = 0
        if self._start_time:
            self._start_ns = to_unix_time_ns(self._start_time, self._utc_offset_s)
        elif utc_time and self._entries:
            self._start_ns = to_unix_time_ns(utc_time, 0)

    def get_capture(self, position_s: float, size_wh: SizeWH) -> Capture:
        """Return the capture of the frame of `size_wh` that is `position_s` from the video's start."""
        if not self._entries:
            return Capture()
        time_ns = self._start_ns and self._start_ns + round(position_s * 1e9)
        # Timecodes are rounded to milliseconds.
        index = max(bisect.bisect_right(self._starts_s, position_s + 0.002) - 1, 0)
        entry = self._entries[index]
        pose = model = None
        if (
            entry.position
            and entry.start_s - _MAX_ENTRY_AGE_S <= position_s <= entry.end_s + _MAX_ENTRY_AGE_S
        ):
            following = self._entries[min(index + 1, len(self._entries) - 1)]
            step_m, step_deg = _measure_step(entry, following)
            # Older drones write one entry a second, so the camera may be a whole step from it.
            horizontal_m = max(GPS_ACCURACY.horizontal_m, entry.resolution_m / 2, step_m / 2)
            pose = build_geotag_pose(
                entry.position,
                entry.datum,
                GPS_ACCURACY._replace(horizontal_m=horizontal_m),
                entry.gimbal_deg,
                entry.height_above_takeoff_m,
                max(0.5, step_deg / 2),
            )
            if entry.equivalent_focal_length_mm > 0:
                model = build_nominal_model(size_wh, entry.equivalent_focal_length_mm, _FOCAL_LENGTH_SIGMA)
        return Capture(pose, model, time_ns=time_ns, utc_offset_s=self._utc_offset_s)


def _measure_step(entry: _Entry, following: _Entry) -> tuple[float, float]:
    """Return the largest change of a coordinate in metres, and of a gimbal angle in degrees."""
    step_m = step_deg = 0.0
    if entry.position and following.position and entry.position != following.position:
        step_m = max(map(abs, compute_enu_offset_m(entry.position, following.position)))
    if entry.gimbal_deg and following.gimbal_deg:
        step_deg = max(map(compute_angle_difference_deg, entry.gimbal_deg, following.gimbal_deg))
    return step_m, step_deg


def _read_entries(path: Path) -> list[_Entry]:
    """Return the entries in order of time. Log a warning if none has a position."""
    try:
        if path.stat().st_size > MAX_SUBTITLE_BYTES:
            _logger.warning("%s: no positions: the limit is %d MB", path, MAX_SUBTITLE_BYTES >> 20)
            return []
        # Every field is ASCII, which Latin-1 decodes whatever the encoding of the degree signs.
        text = path.read_text("latin-1")
    except OSError as error:
        _logger.warning("%s: no positions: %s", path, error.strerror)
        return []
    matches = list(_INTERVAL_PATTERN.finditer(text))
    ends = [match.start() for match in matches[1:]] + [len(text)]
    entries = [_parse_entry(match, text[match.end() : end]) for match, end in zip(matches, ends)]
    if not any(entry.position for entry in entries):
        cause = "it is UTF-16 or binary, not UTF-8" if "\0" in text else "it has no DJI entry with a GPS fix"
        _logger.warning("%s: no positions: %s", path, cause)
    return sorted(entries, key=lambda entry: entry.start_s)


def _parse_entry(interval: re.Match[str], text: str) -> _Entry:
    start_s, end_s = (
        3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        for hours, minutes, seconds in (interval.groups()[:3], interval.groups()[3:])
    )
    field_texts = dict(_FIELD_PATTERN.findall(text))
    fields = {name: float(value) for name, value in field_texts.items()}
    latitude = field_texts.get("latitude", "nan")
    longitude = field_texts.get("longitude", field_texts.get("longtitude", "nan"))  # DJI uses both spellings.
    if match := _COORDINATES_PATTERN.search(text):
        is_latitude_first = bool(match[3]) or abs(float(match[2])) > 90
        latitude, longitude = (match[1], match[2]) if is_latitude_first else (match[2], match[1])

    match = _HEIGHT_PATTERN.search(text)
    height_m = float(match[1]) if match else fields.get("rel_alt", fields.get("BAROMETER", fields.get("Hb")))
    altitude_m = fields.get("abs_alt", fields.get("altitude"))
    datum: AltitudeDatum = "barometric"
    if altitude_m is None:
        altitude_m, datum = (0.0, "none") if height_m is None else (height_m, "takeoff")
    position = GeodeticPosition(float(latitude), float(longitude), altitude_m)

    gimbal_deg = None
    if match := _GIMBAL_PATTERN.search(text):
        gimbal_deg = float(match[3]), float(match[1]), float(match[2])
    elif "gb_yaw" in fields and "gb_pitch" in fields:
        gimbal_deg = fields["gb_yaw"], fields["gb_pitch"], fields.get("gb_roll", 0.0)
    # Without a decimal point, the focal length is in tenths of a millimetre, and the zoom in 1/10,000.
    focal_length_mm = fields.get("focal_len", 0.0) / (1 if "." in field_texts.get("focal_len", "") else 10)
    zoom = fields.get("dzoom_ratio", 0.0) / (1 if "." in field_texts.get("dzoom_ratio", "") else 10_000)
    return _Entry(
        start_s=start_s,
        end_s=end_s,
        local_time=find_date_time(text),
        position=position if is_valid_fix(position.latitude_deg, position.longitude_deg) else None,
        datum=datum,
        resolution_m=METRES_PER_DEGREE / 10 ** len(latitude.partition(".")[2]),
        height_above_takeoff_m=height_m,
        gimbal_deg=gimbal_deg,
        equivalent_focal_length_mm=focal_length_mm * max(zoom, 1.0),
    )
