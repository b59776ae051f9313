"""A synthetic substation of five stations and thirty switches, rendered from the robot's camera."""

from functools import lru_cache

import numpy as np
import yaml

from grid_perception.sources.photos import encode_jpeg
from grid_perception.synthetic.matching_trials import HANDLE_STYLES, make_offset_view
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.switch import build_control_panel

STATION_SPACING_M = 4.0
NORMAL_ANGLES_DEG = (90, 180, 90, 180, 180, 90)  # 90 is on, 180 is off
STATION_NAMES = [f"Bay {number}" for number in range(1, 6)]
# By station index and switch index.
FAULTS = {
    (0, 4): {"angle_deg": 135},
    (1, 2): {"angle_deg": 180},
    (2, 1): {"is_occluded": True},
    (4, 0): {"angle_deg": 115},
}
# The pose error at each station, as (right_m, forward_m, yaw_deg): at or near Nav2's goal tolerance.
STOP_OFFSETS = [(0.2, -0.1, 14), (-0.18, 0.17, -10), (0.1, -0.2, -14), (0, 0.25, 5), (-0.2, -0.1, 10)]
EXPECTED_ALARMS = [
    ("asset_not_seen", "Q32"),
    ("camera_blind", ""),
    ("switch_mismatch", "Q23"),
    ("switch_not_thrown", "Q15"),
    ("switch_not_thrown", "Q51"),
]


@lru_cache(maxsize=None)
def build_panel(station_index, has_faults):
    """Return the station's control panel, with its `FAULTS` applied if `has_faults`."""
    style = HANDLE_STYLES[station_index % len(HANDLE_STYLES)]
    panel = build_control_panel(100 + station_index, NORMAL_ANGLES_DEG, style)
    for (fault_station_index, switch_index), fault in FAULTS.items():
        if has_faults and fault_station_index == station_index:
            panel = panel.replace_switch(switch_index, **fault)
    return panel


@lru_cache(maxsize=16)
def render_station(station_index, offset=(0, 0, 0), has_faults=True):
    """Return the station's image without camera effects, and the ground truth of each switch."""
    return build_panel(station_index, has_faults).render(make_offset_view(*offset))


def capture_image(station_index, offset=(0, 0, 0), has_faults=True, seed=0):
    """Return the station's image with camera effects, whose noise `seed` determines."""
    pixels, _ = render_station(station_index, offset, has_faults)
    return CameraEffects().apply_to_image(pixels, np.random.default_rng(seed))


def get_robot_pose(station_index, offset=(0, 0, 0)):
    """Return (x, y, yaw_deg) at a station. The panels lie along the x axis, and the robot faces +y."""
    right_m, forward_m, yaw_deg = offset
    return STATION_SPACING_M * station_index + right_m, forward_m, 90 + yaw_deg


def write_site_file(directory):
    """Write site.yaml and its reference images to `directory`, and return the file's path."""
    stations = []
    for station_index, name in enumerate(STATION_NAMES):
        (directory / f"{name}.jpg").write_bytes(encode_jpeg(capture_image(station_index, has_faults=False)))
        _, ground_truths = render_station(station_index, has_faults=False)
        assets = [
            {
                "name": f"Q{station_index + 1}{switch_index + 1}",
                "box": [round(float(coordinate)) for coordinate in ground_truth.xyxy],
                "positions": {"off": 0, "on": 90},
                "expected": "on" if NORMAL_ANGLES_DEG[switch_index] == 90 else "off",
            }
            for switch_index, ground_truth in enumerate(ground_truths)
        ]
        pose = dict(zip(("x", "y", "yaw_deg"), get_robot_pose(station_index)))
        stations.append({"name": name, "pose": pose, "picture": f"{name}.jpg", "assets": assets})
    path = directory / "site.yaml"
    path.write_text(yaml.safe_dump({"name": "Rendered substation", "stations": stations}))
    return path
