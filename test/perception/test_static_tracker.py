"""Track id assignment by StaticObjectTracker."""

import numpy as np

from grid_perception.core.detections import Detections
from grid_perception.perception.static_tracker import StaticObjectTracker


def track_squares(tracker, *corners, side=40, class_id=0):
    """Update `tracker` with squares at the top-left `corners`, and return their track ids."""
    xy = np.array(corners, np.float32).reshape(-1, 2)
    detections = Detections(
        ("a", "b"), np.hstack([xy, xy + side]), np.ones(len(xy), np.float32), np.full(len(xy), class_id)
    )
    return tracker.update_tracks(detections).track_ids.tolist()


def test_static_tracker_handles_motion_of_several_box_widths_per_frame():
    tracker, id_assignments = StaticObjectTracker(30, max_camera_motion_px=150), set()
    for left in np.cumsum([900, -70, -100, -130, -60, 0, 20, -90]):
        xyxy = np.array([(x, 50, x + 20, 70) for x in (left, left + 45, left + 90)], np.float32)
        detections = Detections(("damper", "clamp"), xyxy, np.ones(3, np.float32), np.array([0, 0, 1]))
        id_assignments.add(tuple(tracker.update_tracks(detections).track_ids))
    assert len(id_assignments) == 1


def test_static_tracker_prefers_established_track_to_transient_duplicate():
    tracker = StaticObjectTracker(30, max_camera_motion_px=150)
    fixed_corners = [(200, 0), (400, 0)]
    (established_id,) = {track_squares(tracker, *fixed_corners, (0, 0))[2] for _ in range(10)}
    track_squares(tracker, *fixed_corners, (0, 0), (12, 0))
    later_ids = {track_squares(tracker, *fixed_corners, (left, 0))[2] for left in (9, 0, 9, 0)}
    assert later_ids == {established_id}
