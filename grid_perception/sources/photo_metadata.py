"""The position, orientation, lens and time of a photo, from its EXIF and DJI XMP metadata."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Mapping

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from grid_perception.core.arrays import SizeWH
from grid_perception.core.capture import AltitudeDatum, CameraModel, CameraPose, Capture
from grid_perception.geometry.camera_info import resize_camera_model
from grid_perception.geometry.geodesy import GeodeticPosition, is_valid_fix
from grid_perception.geometry.geotags import build_geotag_pose, build_nominal_model
from grid_perception.geometry.pose_messages import GPS_ACCURACY, RTK_ACCURACY, Accuracy, build_gps_accuracy
from grid_perception.sources.capture_time import (
    find_date_time,
    infer_utc_offset_s,
    parse_utc_offset_s,
    to_unix_time_ns,
)

# Cameras write XMP properties as attributes, and editors may rewrite them as elements.
_DJI_PROPERTY_PATTERN = re.compile(rb"""drone-dji:(\w+)(?:\s*=\s*["']|>)([^"'<]*)""")
_RTK_FIXED = 50
_RTK_SINGLE_POINT = 16
_MIN_RTK_SIGMA_M = 0.03  # The stated deviations omit the errors of timing and of the lever arm.
_NOMINAL_FOCAL_LENGTH_SIGMA = 0.03  # EXIF rounds it to whole millimetres.
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_photo_capture(path: Path) -> Capture:
    """Return the capture of the photo at `path` without decoding it; an empty one if it is unreadable."""
    try:
        with Image.open(path) as image:
            return extract_capture(image)
    except (OSError, ValueError, SyntaxError):
        return Capture()


def get_displayed_size(image: Image.Image) -> SizeWH:
    """Return the size of an opened photo after its EXIF orientation is applied."""
    is_transposed = _read_exif(image)[0].get(Base.Orientation) in _TRANSPOSING_ORIENTATIONS
    # Pillow reports a TIFF's size with the orientation applied.
    return image.size[::-1] if is_transposed and image.format != "TIFF" else image.size


def extract_capture(image: Image.Image) -> Capture:
    """Return the capture of an opened photo, for its displayed orientation. Invalid values are omitted."""
    exif, gps = _read_exif(image)
    dji = {
        name.decode(): value.decode("ascii", "replace").strip()
        for name, value in reversed(_DJI_PROPERTY_PATTERN.findall(_read_xmp(image)))
        if value.strip()
    }
    is_turned = exif.get(Base.Orientation, 1) in range(2, 9)
    time_ns, utc_offset_s = _extract_time(exif, gps, dji)
    model = _extract_model(get_displayed_size(image), exif, dji)
    return Capture(
        _extract_pose(exif, gps, dji, is_turned), model, time_ns=time_ns, utc_offset_s=utc_offset_s
    )


def _read_exif(image: Image.Image) -> tuple[dict[int, Any], dict[int, Any]]:
    """Return the main and Exif tags together, and the GPS tags."""
    # For a PNG without leading metadata, `getexif` would decode the pixels.
    if image.format == "PNG" and "exif" not in image.info:
        return {}, {}
    # Pillow raises many types of error for damaged metadata, which must not cost the photo its inspection.
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exif = image.getexif()
        return {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
    return {}, {}


def _read_xmp(image: Image.Image) -> bytes:
    # Pillow 10 leaves a JPEG's XMP in its list of segments.
    segments = [data for marker, data in getattr(image, "applist", ()) if marker == "APP1"]
    packets = [*segments, image.info.get("xmp"), getattr(image, "tag_v2", {}).get(Base.XMLPacket)]
    return b"".join(packet for packet in packets if isinstance(packet, bytes))


def _to_number(value: Any) -> float | None:
    """Return a tag's value as a finite number, or None."""
    try:
        number = float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return number if abs(number) < 1e9 else None


def _to_text(value: Any) -> str:
    return value.strip("\0 ") if isinstance(value, str) else ""


def _sum_sexagesimal(value: Any) -> float | None:
    """Return the degrees or hours of a tag that has whole units, minutes and seconds."""
    parts = [_to_number(part) for part in value] if isinstance(value, tuple) else [_to_number(value)]
    if not parts or None in parts:
        return None
    return sum((part or 0.0) / 60**index for index, part in enumerate(parts))


def _extract_coordinates(gps: Mapping[int, Any], dji: Mapping[str, str]) -> tuple[float, float] | None:
    """Return the latitude and longitude. EXIF comes first, since geotagging tools correct only that."""
    latitude, longitude = (_sum_sexagesimal(gps.get(tag)) for tag in (GPS.GPSLatitude, GPS.GPSLongitude))
    if latitude is None or longitude is None:
        latitude = _to_number(dji.get("GpsLatitude"))
        longitude = _to_number(dji.get("GpsLongitude", dji.get("GpsLongtitude")))  # DJI uses both spellings.
    else:
        latitude = -abs(latitude) if _to_text(gps.get(GPS.GPSLatitudeRef)).upper()[:1] == "S" else latitude
        longitude = (
            -abs(longitude) if _to_text(gps.get(GPS.GPSLongitudeRef)).upper()[:1] == "W" else longitude
        )
    is_void = _to_text(gps.get(GPS.GPSStatus)) == "V" or dji.get("GpsStatus") == "Invalid"
    if latitude is None or longitude is None or is_void or not is_valid_fix(latitude, longitude):
        return None
    return latitude, longitude


def _extract_pose(
    exif: Mapping[int, Any], gps: Mapping[int, Any], dji: Mapping[str, str], is_turned: bool
) -> CameraPose | None:
    coordinates = _extract_coordinates(gps, dji)
    if coordinates is None:
        return None
    is_dji = bool(dji) or _to_text(exif.get(Base.Make)) == "DJI"
    altitude_m, datum = _extract_altitude(gps, dji, is_dji)
    position = GeodeticPosition(*coordinates, altitude_m)
    height_m = _to_number(dji.get("RelativeAltitude"))
    return build_geotag_pose(
        position, datum, _extract_accuracy(gps, dji), _extract_gimbal(dji, is_turned), height_m
    )


def _extract_altitude(
    gps: Mapping[int, Any], dji: Mapping[str, str], is_dji: bool
) -> tuple[float, AltitudeDatum]:
    altitude_m = _to_number(gps.get(GPS.GPSAltitude))
    if altitude_m is None:
        altitude_m = _to_number(dji.get("AbsoluteAltitude"))
    elif gps.get(GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude_m = -abs(altitude_m)
    if altitude_m is None:
        height_m = _to_number(dji.get("RelativeAltitude"))
        return (0.0, "none") if height_m is None else (height_m, "takeoff")
    if not is_dji:
        return altitude_m, "sea_level"
    is_rtk = (_to_number(dji.get("RtkFlag")) or 0) > _RTK_SINGLE_POINT or dji.get("AltitudeType") == "RtkAlt"
    return altitude_m, "ellipsoid" if is_rtk else "barometric"


def _extract_accuracy(gps: Mapping[int, Any], dji: Mapping[str, str]) -> Accuracy:
    north_m, east_m, up_m = (_to_number(dji.get(f"RtkStd{axis}")) for axis in ("Lat", "Lon", "Hgt"))
    # The receiver understates its error unless it has fixed the carrier phase ambiguities.
    if _to_number(dji.get("RtkFlag")) == _RTK_FIXED:
        if not (north_m and east_m and up_m):
            return RTK_ACCURACY
        return build_gps_accuracy(max(north_m, east_m, _MIN_RTK_SIGMA_M), max(up_m, _MIN_RTK_SIGMA_M))
    error_m = _to_number(gps.get(GPS.GPSHPositioningError)) or 0
    return build_gps_accuracy(error_m, 2 * error_m) if error_m > 0 else GPS_ACCURACY


def _extract_gimbal(dji: Mapping[str, str], is_turned: bool) -> tuple[float, float, float] | None:
    """Return the heading, elevation and roll of the displayed image in degrees, if they were recorded."""
    yaw, pitch, roll = (_to_number(dji.get(f"Gimbal{axis}Degree")) for axis in ("Yaw", "Pitch", "Roll"))
    flight_yaw = _to_number(dji.get("FlightYawDegree"))
    # Some consumer drones write zeros in place of the gimbal's angles.
    if yaw is None or pitch is None or (flight_yaw and not (yaw or pitch or roll)):
        return None
    if is_turned:
        # The orientation tag levels the image, which has no defined meaning near the vertical.
        return (yaw, pitch, math.remainder(roll or 0.0, 90)) if abs(pitch) < 70 else None
    return yaw, pitch, roll or 0.0


def _extract_model(size_wh: SizeWH, exif: Mapping[int, Any], dji: Mapping[str, str]) -> CameraModel | None:
    zoom = max(_to_number(exif.get(Base.DigitalZoomRatio)) or 1.0, 1.0)
    focal_length = _to_number(dji.get("CalibratedFocalLength")) or 0
    centre_x, centre_y = (_to_number(dji.get(f"CalibratedOpticalCenter{axis}")) or 0 for axis in "XY")
    if zoom == 1 and min(focal_length, centre_x, centre_y) >= 1:
        # DJI's centre is the middle of the full image, so it gives the size to which the values refer.
        full_size_wh = round(2 * centre_x), round(2 * centre_y)
        centre_xy = centre_x - 0.5, centre_y - 0.5
        model = CameraModel(full_size_wh, (focal_length, focal_length), centre_xy, focal_length_sigma=0.01)
        values = [_to_number(text) for text in dji.get("DewarpData", "").partition(";")[2].split(",")]
        if dji.get("DewarpFlag") == "0" and len(values) == 9 and None not in values:
            fx, fy, dx, dy, *distortion = (value or 0.0 for value in values)
            if min(fx, fy) >= 1:
                model = CameraModel(
                    full_size_wh, (fx, fy), (centre_xy[0] + dx, centre_xy[1] + dy), tuple(distortion)
                )
        if resized_model := resize_camera_model(model, size_wh):
            return resized_model
    equivalent_mm = _to_number(exif.get(Base.FocalLengthIn35mmFilm)) or 0
    if equivalent_mm <= 0:
        return None
    # Cameras differ in whether that value includes their digital zoom, so the error may be the whole zoom.
    return build_nominal_model(size_wh, equivalent_mm, _NOMINAL_FOCAL_LENGTH_SIGMA + 1 - 1 / zoom)


def _extract_time(
    exif: Mapping[int, Any], gps: Mapping[int, Any], dji: Mapping[str, str]
) -> tuple[int, int | None]:
    """Return `Capture.time_ns` and `Capture.utc_offset_s`."""
    utc_time = find_date_time(dji.get("UTCAtExposure", "")) or _extract_gps_time(gps)
    text = _to_text(exif.get(Base.DateTimeOriginal)) or _to_text(exif.get(Base.DateTimeDigitized))
    local_time = find_date_time(f"{text}.{_to_text(exif.get(Base.SubsecTimeOriginal))}")
    if local_time is None:
        return (to_unix_time_ns(utc_time, 0), 0) if utc_time else (0, None)
    utc_offset_s = parse_utc_offset_s(_to_text(exif.get(Base.OffsetTimeOriginal)))
    if utc_offset_s is None and utc_time:
        utc_offset_s = infer_utc_offset_s(local_time, utc_time)
    return to_unix_time_ns(local_time, utc_offset_s), utc_offset_s


def _extract_gps_time(gps: Mapping[int, Any]) -> datetime | None:
    date = find_date_time(f"{_to_text(gps.get(GPS.GPSDateStamp))} 00:00:00")
    hours = _sum_sexagesimal(gps.get(GPS.GPSTimeStamp))
    return date + timedelta(hours=hours) if date and hours is not None and 0 <= hours <= 24 else None
