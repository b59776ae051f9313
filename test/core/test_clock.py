import pytest

from grid_perception.core.clock import SECOND_NS, Clock, ObservationClock, StreamClock, format_timestamp
from grid_perception.core.detections import Detections
from grid_perception.core.observation import FrameStatus, Observation


def make_observation(stamp_ns):
    return Observation(
        "safety", "/camera", stamp_ns, "", (1, 1), "", False, FrameStatus.CLEAR, Detections(())
    )


@pytest.mark.parametrize(
    ("stamp_ns", "expected"), [(0, "0.0 s"), (1_700_000_000 * SECOND_NS, "2023-11-14 22:13:20 UTC")]
)
def test_format_timestamp_uses_seconds_near_zero_and_utc_otherwise(stamp_ns, expected):
    assert format_timestamp(stamp_ns) == expected


@pytest.mark.parametrize(("step_s", "expected_s"), [(0.25, 0.25), (3600, 1), (-50, 0)])
def test_clock_clamps_each_step_to_one_second(step_s, expected_s):
    clock = Clock()
    clock.set_time(100 * SECOND_NS)
    start_s = clock.elapsed_s
    clock.set_time(clock.now_ns + int(step_s * SECOND_NS))
    assert clock.elapsed_s - start_s == expected_s


@pytest.mark.parametrize(
    ("stamps_s", "is_zero_stamp_valid", "expected_s"),
    [
        pytest.param([10, 12, 15], False, 5, id="increasing"),
        pytest.param([10, 10, 10], False, 0.5, id="constant"),
        pytest.param([10, 2, 5], False, 3.25, id="looping"),
        pytest.param([0, 0, 0], True, 0.5, id="unstamped"),
        pytest.param([0, 2, 5], False, 3.25, id="zero is missing"),
        pytest.param([0, 2, 5], True, 5, id="zero is the origin"),
    ],
)
def test_stream_clock_uses_arrival_time_unless_stamps_increase(stamps_s, is_zero_stamp_valid, expected_s):
    clock = StreamClock(is_zero_stamp_valid)
    clock.advance(stamps_s[0] * SECOND_NS, 0.0)
    start_s = clock.elapsed_s
    for stamp_s in stamps_s[1:]:
        clock.advance(stamp_s * SECOND_NS, 0.25)
    assert clock.elapsed_s - start_s == expected_s


def test_observation_clock_rejects_duplicates_only_with_nonzero_stamps():
    clock = ObservationClock(Clock())
    stamps_ns = [SECOND_NS, 2 * SECOND_NS, SECOND_NS, 0, 0]
    is_accepted = [clock.advance(make_observation(stamp_ns)) for stamp_ns in stamps_ns]
    assert is_accepted == [True, True, False, True, True]
    assert (clock.frame_count, clock.elapsed_s) == (4, 1.0)
