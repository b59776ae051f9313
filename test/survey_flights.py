"""Geotagged photos of a line that runs east, and a profile whose only detector sees a defect in each."""

import math
from pathlib import Path

from PIL.ExifTags import GPS, Base

from fixed_box_bundle import write_fixed_box_bundle
from geotagged_photos import POSITION_TAGS, TIME_TAGS, write_geotagged_photo
from grid_perception.geometry.poses import METRES_PER_DEGREE, Pose
from grid_perception.site.model import Site

LATITUDE, LONGITUDE = 30.0, 114.0
SPAN_LENGTH_M = 200


def make_gps_pose(east_m, north_m=0):
    """Return the position at these offsets from tower N1 of line East."""
    longitude = LONGITUDE + east_m / METRES_PER_DEGREE / math.cos(math.radians(LATITUDE))
    return Pose(longitude, LATITUDE + north_m / METRES_PER_DEGREE, gps=True)


def make_line_site(tower_count=12):
    """Return a site with towers N1, N2 and so on of line East, and with those of West 500 m further north."""
    structures = [
        {"line": line, "name": f"N{index + 1}", "longitude": pose.x, "latitude": pose.y}
        for line, north_m in (("East", 0), ("West", 500))
        for index in range(tower_count)
        for pose in [make_gps_pose(index * SPAN_LENGTH_M, north_m)]
    ]
    return Site(stations=[], structures=structures)


def write_drone_photo(path, pixels, pose, second=0, heading_deg=0):
    """Write BGR `pixels` as a photo with an RTK fix at `pose`, from a level 24 mm lens at 10:20:`second`."""
    latitude, longitude = ((int(degrees), 0, degrees % 1 * 3600) for degrees in (pose.y, pose.x))
    gps = {**POSITION_TAGS, GPS.GPSLatitude: latitude, GPS.GPSLongitude: longitude, GPS.GPSAltitude: 50.0}
    tags = {
        **TIME_TAGS,
        Base.DateTimeOriginal: f"2025:06:15 10:20:{second:02}",
        Base.FocalLengthIn35mmFilm: 24,
    }
    write_geotagged_photo(
        Path(path), pixels, gps, tags, GimbalYawDegree=heading_deg, GimbalPitchDegree=0, RtkFlag=50
    )


def write_survey_profile(directory, delay_iterations=0):
    """Write a profile whose detector reports `insulator_broken` in every image, and return its path."""
    manifest_path = (
        write_fixed_box_bundle(directory / "defects", "component", delay_iterations) / "manifest.json"
    )
    manifest = manifest_path.read_text().replace("no_helmet", "insulator_broken")
    manifest_path.write_text(manifest.replace("helmet", "insulator"))
    profile_path = directory / "survey.yaml"
    profile_path.write_text(
        "detectors: [component]\nmodels: {component: {model: defects}}\nalarms: {pixelate_faces: false}\n"
    )
    return profile_path
