import pytest

from encoded_video import write_video
from grid_perception.core.capture import Capture
from grid_perception.geometry.camera_pose import compute_view_direction_deg
from grid_perception.geometry.geodesy import to_geodetic_position
from grid_perception.sources import read_frames
from grid_perception.sources.video_telemetry import VideoTelemetry

SIZE_WH = (1920, 1080)
BRACKETED = (
    "2025-06-15 10:20:30.500\n"
    "[focal_len: 24.00] [latitude: 47.1] [longitude: 8.2] [rel_alt: 30.0 abs_alt: 480.0]"
)


def write_subtitles(path, entries, period_s=1.0, encoding="utf-8", newline="\n"):
    timecodes = [f"00:00:{index * period_s:06.3f}".replace(".", ",") for index in range(len(entries) + 1)]
    blocks = (f"{i + 1}\n{timecodes[i]} --> {timecodes[i + 1]}\n{text}\n\n" for i, text in enumerate(entries))
    path.write_bytes("".join(blocks).replace("\n", newline).encode(encoding))
    return path.with_suffix(".MP4")


@pytest.mark.parametrize(
    ("text", "expected_altitude_m", "expected_datum"),
    [
        pytest.param(BRACKETED, 480, "barometric", id="Mavic 3"),
        pytest.param(
            "[latitude : 47.1] [longtitude : 8.2] [altitude: 480.0]", 480, "barometric", id="Mavic 2"
        ),
        pytest.param("[latitude : 47.1] [longtitude : 8.2]", 0, "none", id="early Mavic 2"),
        pytest.param("HOME(8.0,47.0)\nGPS(8.2,47.1,16) BAROMETER:30.0", 30, "takeoff", id="Mavic Pro"),
        pytest.param("GPS (8.2, 47.1, 17), D 9.00m, H 30.00m, H.S 2.00m/s", 30, "takeoff", id="Phantom 4"),
        pytest.param("GPS(47.1,8.2,0.0M) BAROMETER:30.0M", 30, "takeoff", id="Matrice 300"),
    ],
)
def test_coordinate_order_and_altitude_of_each_format(tmp_path, text, expected_altitude_m, expected_datum):
    pose = VideoTelemetry(write_subtitles(tmp_path / "a.SRT", [text])).get_capture(0.5, SIZE_WH).pose
    assert to_geodetic_position(pose.position_m) == pytest.approx((47.1, 8.2, expected_altitude_m), abs=1e-6)
    assert pose.altitude_datum == expected_datum


@pytest.mark.parametrize(
    "text",
    [
        f"{BRACKETED} [gb_yaw: 30.0 gb_pitch: -20.0 gb_roll: 0.0]",
        "GPS (8.2, 47.1, 15), F.PRY (1.0°, 2.0°, 3.0°), G.PRY (-20.0°, 0.0°, 30.0°)",
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("gbk", "\r\n")])
def test_gimbal_angles_give_view_direction(tmp_path, text, encoding, newline):
    video_path = write_subtitles(tmp_path / "a.srt", [text], encoding=encoding, newline=newline)
    pose = VideoTelemetry(video_path).get_capture(0, SIZE_WH).pose
    assert compute_view_direction_deg(pose) == pytest.approx((60, -20))


def test_focal_length_has_two_units(tmp_path):
    entries = [BRACKETED, BRACKETED.replace("24.00]", "240] [dzoom_ratio: 20000, delta:0]")]
    telemetry = VideoTelemetry(write_subtitles(tmp_path / "a.SRT", entries))
    focal_lengths = [telemetry.get_capture(time_s, SIZE_WH).model.focal_length_xy[0] for time_s in (0, 1)]
    assert focal_lengths == pytest.approx([1331, 2662], abs=1)


def test_frames_without_fix_or_beyond_subtitles_have_time_but_no_pose(tmp_path):
    entries = [BRACKETED, "[latitude: 0.000000] [longitude: 0.000000]", BRACKETED]
    telemetry = VideoTelemetry(write_subtitles(tmp_path / "a.SRT", entries), "2025-06-15T02:20:29.000000Z")
    captures = [telemetry.get_capture(time_s, SIZE_WH) for time_s in (0, 1, 2, 10)]
    assert [capture.pose is not None for capture in captures] == [True, False, True, False]
    assert (captures[3].time_ns, captures[3].utc_offset_s) == (1_749_954_040_500_000_000, 8 * 3600)


@pytest.mark.parametrize(("encoding", "expected_cause"), [("utf-8", "no DJI entry"), ("utf-16", "UTF-16")])
def test_unusable_subtitles_are_named(tmp_path, caplog, encoding, expected_cause):
    video_path = write_subtitles(tmp_path / "a.SRT", ["Tower 12, east side"], encoding=encoding)
    assert VideoTelemetry(video_path).get_capture(0, SIZE_WH) == Capture()
    assert expected_cause in caplog.text


def test_each_video_frame_has_its_own_entry(tmp_path):
    video_path = write_video(tmp_path / "a.MP4", 8, format_name="mp4")
    period_s = list(read_frames(video_path))[1].stamp_ns / 1e9
    write_subtitles(
        tmp_path / "a.SRT", [f"[latitude: 4{index}.0] [longitude: 8.2]" for index in range(8)], period_s
    )
    latitudes = [to_geodetic_position(frame.capture.pose.position_m)[0] for frame in read_frames(tmp_path)]
    assert latitudes == pytest.approx(range(40, 48))
