"""A station with three views, at each of which a pan-tilt camera sees a row of three switches."""

from dataclasses import replace

import yaml

from alarm_driver import make_box, make_observation, make_switch_row, render_wall_jpeg
from grid_perception.core.capture import Capture

PANS_DEG = {"left": 40, "middle": 0, "right": -40}
TILT_DEG = -10


def write_pan_tilt_site(directory, wall_seeds=(0, 0, 0)):
    """Write a site with the station North, whose assets Q1 to Q9 are expected off, and return its path."""
    views = []
    for view_index, (name, pan_deg) in enumerate(PANS_DEG.items()):
        (directory / f"{name}.jpg").write_bytes(render_wall_jpeg(wall_seeds[view_index]))
        assets = [
            {
                "name": f"Q{3 * view_index + index + 1}",
                "box": make_box((200 + 120 * index, 180)),
                "positions": {"off": 0, "on": 90},
                "expected": "off",
            }
            for index in range(3)
        ]
        direction = {"pan_deg": pan_deg, "tilt_deg": TILT_DEG}
        views.append({"name": name, **direction, "picture": f"{name}.jpg", "assets": assets})
    station = {"name": "North", "pose": {"x": 0, "y": 0, "yaw_deg": 90}, "views": views}
    (directory / "site.yaml").write_text(yaml.safe_dump({"stations": [station]}))
    return directory / "site.yaml"


def make_view_observation(stamp_ns, pan_deg, angles_deg=(0, 0, 0), wall_seed=0):
    """Return an observation of a switch row. A `pan_deg` of None means that there is no tf."""
    jpeg = None if wall_seed is None else render_wall_jpeg(wall_seed)
    observation = make_observation(make_switch_row(*angles_deg), stamp_ns, jpeg=jpeg)
    return replace(
        observation, capture=Capture(pan_tilt_deg=None if pan_deg is None else (pan_deg, TILT_DEG))
    )
