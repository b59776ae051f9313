import time

import numpy as np
import pytest
from PIL.ExifTags import GPS, Base
from PIL.TiffImagePlugin import IFDRational

from geotagged_photos import POSITION_TAGS, TIME_TAGS, UNIX_TIME_S, write_geotagged_photo
from grid_perception.core.capture import Capture
from grid_perception.geometry.camera_pose import compute_view_direction_deg
from grid_perception.geometry.geodesy import to_geodetic_position
from grid_perception.sources.photo_metadata import read_photo_capture
from grid_perception.sources.photos import EncodedPhoto

PIXELS = np.zeros((48, 64, 3), np.uint8)
LOCAL_TIME = {Base.DateTimeOriginal: TIME_TAGS[Base.DateTimeOriginal]}
GIMBAL = {"GimbalYawDegree": "+30.0", "GimbalPitchDegree": "-20.0", "GimbalRollDegree": "+0.00"}
CALIBRATION = {"CalibratedFocalLength": 500, "CalibratedOpticalCenterX": 320, "CalibratedOpticalCenterY": 240}


@pytest.fixture
def read_capture(tmp_path):
    return lambda **metadata: read_photo_capture(
        write_geotagged_photo(tmp_path / "a.jpg", PIXELS, **metadata)
    )


@pytest.mark.parametrize(
    ("gps", "dji", "expected_position", "expected_datum"),
    [
        ({}, {}, (47.1, 8.2, 0), "none"),
        ({GPS.GPSLatitudeRef: "S", GPS.GPSLongitudeRef: "W"}, {}, (-47.1, -8.2, 0), "none"),
        ({GPS.GPSAltitude: 12.0, GPS.GPSAltitudeRef: b"\x01"}, {}, (47.1, 8.2, -12), "sea_level"),
        ({GPS.GPSAltitude: 480.0}, {"RelativeAltitude": "+30", "RtkFlag": 0}, (47.1, 8.2, 480), "barometric"),
        ({}, {"AbsoluteAltitude": "+480", "RtkFlag": 50}, (47.1, 8.2, 480), "ellipsoid"),
        ({}, {"RelativeAltitude": "+30"}, (47.1, 8.2, 30), "takeoff"),
        (
            {GPS.GPSLatitude: (IFDRational(0, 0),) * 3},
            {"GpsLatitude": 3, "GpsLongtitude": -4},
            (3, -4, 0),
            "none",
        ),
    ],
)
def test_position_and_altitude_datum(read_capture, gps, dji, expected_position, expected_datum):
    pose = read_capture(gps={**POSITION_TAGS, **gps}, **dji).pose
    assert to_geodetic_position(pose.position_m) == pytest.approx(expected_position, abs=1e-6)
    assert pose.altitude_datum == expected_datum


@pytest.mark.parametrize(
    "gps",
    [
        {GPS.GPSLatitude: (0.0, 0.0, 0.0), GPS.GPSLongitude: (0.0, 0.0, 0.0)},
        {GPS.GPSLatitude: (91.0, 0.0, 0.0)},
        {GPS.GPSLatitude: (IFDRational(0, 0),) * 3},
        {GPS.GPSStatus: "V"},
    ],
)
def test_photo_without_fix_has_time_but_no_pose(read_capture, gps):
    capture = read_capture(gps={**POSITION_TAGS, **gps})
    assert (capture.pose, capture.time_ns) == (None, UNIX_TIME_S * 10**9)


@pytest.mark.parametrize(("rtk_flag", "expected_sigma_m"), [(50, 0.05), (34, 2), (0, 2)])
def test_rtk_deviation_counts_only_with_fixed_solution(read_capture, rtk_flag, expected_sigma_m):
    pose = read_capture(RtkFlag=rtk_flag, RtkStdLat=0.01, RtkStdLon=0.05, RtkStdHgt=0.07).pose
    assert pose.horizontal_sigma_m == expected_sigma_m


@pytest.mark.parametrize(
    ("metadata", "expected_direction_deg"),
    [
        (GIMBAL, (60, -20)),
        (
            {"xmp": "".join(f"<drone-dji:{key}>{value}</drone-dji:{key}>" for key, value in GIMBAL.items())},
            (60, -20),
        ),
        ({**dict.fromkeys(GIMBAL, "+0.00"), "FlightYawDegree": "+75.1"}, None),
        ({**GIMBAL, "GimbalYawDegree": "nan"}, None),
    ],
    ids=["attributes", "elements", "placeholders", "not a number"],
)
def test_gimbal_angles_give_view_direction(read_capture, metadata, expected_direction_deg):
    direction_deg = compute_view_direction_deg(read_capture(**metadata).pose)
    assert direction_deg == (expected_direction_deg and pytest.approx(expected_direction_deg))


@pytest.mark.parametrize(
    ("metadata", "expected_offset_s", "expected_error_s"),
    [
        ({}, 8 * 3600, 0),
        ({"tags": {**TIME_TAGS, Base.SubsecTimeOriginal: "25"}}, 8 * 3600, 0.25),
        ({"tags": LOCAL_TIME, "UTCAtExposure": "2025-06-15T02:20:48.1"}, 8 * 3600, 0),
        (
            {
                "tags": LOCAL_TIME,
                "gps": {GPS.GPSDateStamp: "2025:06:15", GPS.GPSTimeStamp: (2.0, 20.0, 28.0)},
            },
            8 * 3600,
            0,
        ),
        ({"tags": LOCAL_TIME}, None, 6 * 3600),
    ],
    ids=["offset tag", "subseconds", "DJI's UTC", "GPS time", "machine's time zone"],
)
def test_capture_time(read_capture, monkeypatch, metadata, expected_offset_s, expected_error_s):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-2")
        time.tzset()
        capture = read_capture(**metadata)
    time.tzset()
    assert ((capture.time_ns - UNIX_TIME_S * 10**9) / 1e9, capture.utc_offset_s) == (
        expected_error_s,
        expected_offset_s,
    )


def test_calibration_is_scaled_to_resized_photo(read_capture):
    dewarp = {"DewarpData": " 2020-01-01;490,480,10,-20,-0.2,0.1,0,0,0", **CALIBRATION}
    model = read_capture(DewarpFlag=0, **dewarp).model
    assert (*model.focal_length_xy, *model.principal_point_xy) == pytest.approx((49, 48, 32.5, 21.5))
    assert model.distortion == (-0.2, 0.1, 0, 0, 0)
    dewarped = read_capture(DewarpFlag=1, **dewarp).model
    assert (dewarped.focal_length_xy, dewarped.distortion) == ((50, 50), ())


def test_capture_survives_exif_rotation_and_reduced_decoding(tmp_path):
    tags = {Base.FocalLengthIn35mmFilm: 43}
    path = write_geotagged_photo(tmp_path / "a.jpg", PIXELS, tags=tags, orientation=6, **GIMBAL)
    frame = EncodedPhoto.from_file(path, rotation_deg=180).decode_frame(min_long_side=16)
    assert (frame.pixels.shape[:2], frame.capture) == ((16, 12), read_photo_capture(path))
    assert frame.capture.model.size_wh == frame.size_wh == (48, 64)
    assert frame.capture.model.focal_length_xy[0] == pytest.approx(80, rel=0.01)  # the diagonal


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_metadata_does_not_prevent_decoding(tmp_path):
    content = write_geotagged_photo(tmp_path / "a.jpg", PIXELS, **GIMBAL).read_bytes()
    start = content.index(b"Exif\0\0") + 6
    for index in range(start, content.index(b"\xff\xdb", start)):
        damaged = content[:index] + bytes([content[index] ^ 0x8F]) + content[index + 1 :]
        assert EncodedPhoto("a.jpg", damaged).decode_frame().pixels.size == PIXELS.size
    assert read_photo_capture(tmp_path / "missing.jpg") == Capture()
