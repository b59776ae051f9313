"""Generation of a draft site file from a recording of a fault-free patrol.

An expected position is written only for a handle that is seated. Other switches are flagged for review.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from grid_perception.alarms.inspection_scheduler import MIN_STOP_DURATION_S
from grid_perception.core import boxes
from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.detections import Detections
from grid_perception.core.drawing import GREEN, RED, draw_label
from grid_perception.core.errors import UserError
from grid_perception.geometry.poses import Pose
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.inspectors.base import Inspector
from grid_perception.profiles.profile import Profile
from grid_perception.replay.inputs import Recording
from grid_perception.replay.stops import Stop, find_stops
from grid_perception.site.camera_direction import (
    DIRECTION_NOISE_DEG,
    CameraDirection,
    get_camera_direction,
    has_turned,
)
from grid_perception.site.model import SITE_FORMAT, Station
from grid_perception.site.registration import (
    extract_features,
    has_enough_features,
    is_same_view,
    register_image,
)
from grid_perception.site.switch_positions import (
    HANDLE_POSITIONS,
    PositionClassifier,
    find_nearest_detent_deg,
)
from grid_perception.sources.photos import decode_photo, encode_jpeg

_MAX_REPEAT_ANGLE_DEG = 15.0  # Two similar images that are farther apart show two identical cabinets.
# For each standard detent, the smallest common set of positions that has it. A missing one causes a false
# alarm, which gets noticed; a surplus one would hide a half throw.
_SELECTOR_POSITIONS_DEG = ((0, 90), (45, 135), (60, 120), (30, 90, 150))
_DEFAULT_STATION = Station(name="defaults")
_SITE_FILE_HEADER = """\
# A draft. For each station, open its labelled picture and check every switch on it.
# Give the assets their real names, and the positions the names that SCADA uses, such as off and on.
# Then set confirmed to true. Angles are on the face plate, counter-clockwise from the right.
"""


class _ViewDraft(NamedTuple):
    pose: Pose | None
    direction: CameraDirection | None
    thumbnail: Pixels
    description: str
    jpeg: bytes  # the reference image
    switches: Detections


class _AssetDraft(NamedTuple):
    label: str  # drawn on the labelled image
    review_reason: str  # empty if the switch needs no review
    yaml_lines: list[str]


class _SiteDraft:
    """Accumulates the YAML lines, image files and review messages of a site file."""

    def __init__(self, image_directory_name: str, tolerance_deg: float) -> None:
        self.yaml_lines: list[str] = []
        self.jpegs_by_file_name: dict[str, bytes] = {}
        self.messages: list[str] = []
        self._image_directory_name = image_directory_name
        self._tolerance_deg = tolerance_deg

    def add_station(self, name: str, views: Sequence[_ViewDraft], has_pan_tilt: bool) -> None:
        """Add a station. With one view and without `has_pan_tilt`, it has the form of a fixed camera."""
        pose, has_views = views[0].pose, has_pan_tilt or len(views) > 1
        comment = "" if has_views else f"  # {views[0].description}; see {name}.labelled.jpg"
        self.yaml_lines += [f"  - name: {name}{comment}", "    confirmed: false"]
        if pose:
            self.yaml_lines += _format_pose_lines(pose)
        if not has_views:
            self.yaml_lines += [f"    {line}" for line in self._draft_view(name, views[0])]
            return
        self.yaml_lines.append("    views:")
        for number, view in enumerate(views, start=1):
            view_name = f"{name}-V{number}"
            self.yaml_lines.append(
                f"      - name: V{number}  # {view.description}; see {view_name}.labelled.jpg"
            )
            if view.direction:
                pan_deg, tilt_deg = view.direction.convert_to_pose(view.pose, pose)
                lines = [f"pan_deg: {pan_deg:.1f}", f"tilt_deg: {tilt_deg:.1f}"]
            else:
                lines = [
                    self.record_check(view_name, "tf gave no direction; patrol needs pan_deg and tilt_deg")
                ]
            self.yaml_lines += [f"        {line}" for line in lines + self._draft_view(view_name, view)]

    def _draft_view(self, name: str, view: _ViewDraft) -> list[str]:
        """Add the view's reference and labelled images, and return its unindented YAML lines."""
        self.jpegs_by_file_name[f"{name}.jpg"] = view.jpeg
        if not has_enough_features(view.jpeg):
            self.record_check(name, "its reference image has too few features for registration")
        quoted_path = json.dumps(f"{self._image_directory_name}/{name}.jpg", ensure_ascii=False)
        lines = [f"picture: {quoted_path}", "assets:"]
        labelled = decode_photo(view.jpeg).copy()
        thickness = max(1, round(max(labelled.shape) / 640))
        for index, box in enumerate(view.switches.xyxy.round().astype(int).tolist()):
            asset_name = f"{name}-{index + 1}"
            asset = _draft_asset(view.switches, index, self._tolerance_deg)
            lines += [
                f"  - name: {asset_name}",
                f"    box: {box}",
                *(f"    {line}" for line in asset.yaml_lines),
            ]
            if asset.review_reason:
                lines.append(f"    {self.record_check(asset_name, asset.review_reason)}")
            colour = RED if asset.review_reason else GREEN
            cv2.rectangle(labelled, box[:2], box[2:], colour, thickness)
            draw_label(labelled, f"{asset_name} {asset.label}", box[0], box[1], colour, thickness)
        self.jpegs_by_file_name[f"{name}.labelled.jpg"] = encode_jpeg(labelled)
        return lines

    def record_check(self, name: str, reason: str) -> str:
        """Add a review message about `name`, and return its YAML comment."""
        self.messages.append(f"CHECK {name}: {reason}")
        return f"# CHECK: {reason}"


def draft_site(recording: Recording, profile: Profile, inspector: Inspector, path: Path) -> list[str]:
    """Write a draft site file with one station per stop or photo that shows a switch, and its views.

    Args:
        recording: A patrol in which all switches are in their normal positions.
        profile: Supplies the switch tolerance and the face pixelation settings.
        inspector: A switch inspector.
        path: The new site file. Its images are written to the sibling directory `<stem>_pictures`.

    Returns:
        Messages for the user: skipped stops, items to review, and a summary.

    Raises:
        UserError: If an output already exists, or no stop shows a switch.
    """
    image_directory = path.with_name(f"{path.stem}_pictures")
    for output_path in (path, image_directory):
        if output_path.exists():
            raise UserError(f"{output_path} exists already and is not overwritten; choose another --output")
    draft = _SiteDraft(image_directory.name, profile.alarms.switch_tolerance_deg)
    stations = _collect_views(recording, profile, inspector, draft.messages)
    directions = [view.direction for views in stations for view in views if view.direction]
    has_pan_tilt = any(has_turned(directions[0], direction) for direction in directions)
    for number, views in enumerate(stations, start=1):
        draft.add_station(f"S{number}", views, has_pan_tilt)
    if not stations:
        raise UserError(
            f"{recording.name} has no photo, and no stop of {MIN_STOP_DURATION_S:g} s or more, "
            "that shows a switch"
        )

    image_directory.mkdir(mode=0o700, parents=True)
    for file_name, jpeg in draft.jpegs_by_file_name.items():
        (image_directory / file_name).write_bytes(jpeg)
    lines = [_SITE_FILE_HEADER, f"format_version: {SITE_FORMAT}"]
    frame_id = next((views[0].pose.frame_id for views in stations if views[0].pose), "")
    if frame_id:
        reason = f"the poses are in frame {frame_id!r}, not in the map; it must be the same on every patrol"
        lines.append(f"frame_id: {json.dumps(frame_id)}  {draft.record_check('frame_id', reason)}")
    lines += ["stations:", *draft.yaml_lines, ""]
    path.write_text("\n".join(lines), "utf-8")
    summary = (
        f"{len(stations)} stations drafted, with {sum(map(len, stations))} views. "
        f"Check them against the images in {image_directory}, and confirm each."
    )
    return [*draft.messages, summary]


def _collect_views(
    recording: Recording, profile: Profile, inspector: Inspector, messages: list[str]
) -> list[list[_ViewDraft]]:
    """Return the distinct views of each station, and append a line to `messages` for each skipped stop."""
    anonymizer = FaceAnonymizer(profile.get_model_settings("safety").model)
    tolerances = _DEFAULT_STATION.tolerance_m, _DEFAULT_STATION.tolerance_deg
    stations: list[list[_ViewDraft]] = []
    for stop in find_stops(recording):
        views = next(
            (each for each in stations if stop.pose and stop.pose.is_near(each[0].pose, *tolerances)), []
        )
        # Without tf, another image on a later visit may come from the robot's pose error alone.
        if views and stop.pose and not (stop.direction or stop.pose.is_within_noise(views[0].pose)):
            continue
        frame, description = stop.sharpest_frame, _describe_stop(stop)
        switches = inspector.inspect(frame)
        if not len(switches):
            messages.append(f"skipped, since no switch was detected: {description}")
            continue
        pixels = (
            anonymizer.pixelate_faces(frame.pixels, switches)
            if profile.alarms.pixelate_faces
            else frame.pixels
        )
        switches = switches[_compute_row_major_order(switches.xyxy)]
        direction = get_camera_direction(frame.capture)
        view = _ViewDraft(
            stop.pose, direction, stop.thumbnail, description, encode_jpeg(pixels, 95), switches
        )
        if not views:
            stations.append(views)
        repeat_index = next((index for index, other in enumerate(views) if _is_repeat(view, other)), None)
        if repeat_index is None:
            views.append(view)
        elif len(switches) > len(views[repeat_index].switches):  # The earlier image was partly occluded.
            views[repeat_index] = view
        elif direction is None:
            messages.append(f"skipped, since it looks like an earlier view from the same pose: {description}")
    return stations


def _is_repeat(view: _ViewDraft, other: _ViewDraft) -> bool:
    """Return whether two images from one station show the same switches."""
    if view.direction and other.direction:
        directions = view.direction, view.direction.convert_to_pose(view.pose, other.pose)
        angle_deg = min(direction.compute_angle_deg(other.direction) for direction in directions)
        if not DIRECTION_NOISE_DEG < angle_deg <= _MAX_REPEAT_ANGLE_DEG:
            return angle_deg <= DIRECTION_NOISE_DEG
    if is_same_view(view.thumbnail, other.thumbnail):
        return True
    registration = register_image(
        extract_features(other.jpeg), other.switches.xyxy, extract_features(view.jpeg), view.switches.xyxy
    )
    # Views that overlap in part are both kept, so that no switch is lost.
    return bool(
        registration and len(registration.assignments) == min(len(view.switches), len(other.switches))
    )


def _draft_asset(switches: Detections, index: int, tolerance_deg: float) -> _AssetDraft:
    """Return the label, review reason and YAML lines of the switch at `index`."""
    readings = switches.switches
    assert readings is not None
    angle_deg = float(readings.plate_angles_deg[index])
    if math.isnan(angle_deg):
        return _AssetDraft("unreadable", "it could not be read; list its positions, or remove it", [])
    uncertainty_deg = float(readings.uncertainties_deg[index])
    if readings.kinds[index] != "handle":
        return _draft_selector(angle_deg, uncertainty_deg, tolerance_deg)
    entries = ", ".join(f"{name}: {position_deg:g}" for name, position_deg in HANDLE_POSITIONS.items())
    positions_line = f"positions: {{{entries}}}"
    classifier = PositionClassifier(HANDLE_POSITIONS, tolerance_deg)
    position = classifier.classify_angle(angle_deg, uncertainty_deg, bool(readings.is_directed[index]))
    if not position.is_seated:
        reason = f"it was at {angle_deg:.0f} degrees, which is not fully thrown"
        return _AssetDraft("NOT SEATED", reason, [positions_line])
    return _AssetDraft(position.name, "", [positions_line, f"expected: {position.name}"])


def _draft_selector(angle_deg: float, uncertainty_deg: float, tolerance_deg: float) -> _AssetDraft:
    """Propose standard positions, but no expected one, since the observed detent may be a half throw."""
    detent_deg = find_nearest_detent_deg(angle_deg)
    positions_deg = next(positions for positions in _SELECTOR_POSITIONS_DEG if detent_deg in positions)
    entries = ", ".join(f"at_{position_deg}: {position_deg}" for position_deg in positions_deg)
    position = PositionClassifier({}, tolerance_deg).classify_angle(
        angle_deg, uncertainty_deg, is_directed=False
    )
    is_off_detent = position.is_seated is False
    reason = (
        f"a selector at {angle_deg:.0f} degrees{', off every standard detent' if is_off_detent else ''}; "
        "its positions are a proposal, so compare them with the marks on its plate"
    )
    label = "NOT SEATED" if is_off_detent else f"selector at {angle_deg:.0f}"
    return _AssetDraft(label, reason, [f"positions: {{{entries}}}"])


def _compute_row_major_order(xyxy: Floats) -> np.ndarray:
    """Return the indices that sort boxes into rows from the top, and each row from the left."""
    x, y = boxes.compute_centres(xyxy).T
    vertical_order = np.argsort(y)
    min_row_gap = np.median(boxes.compute_sizes_wh(xyxy)[:, 1]) / 2
    starts_row = np.diff(y[vertical_order], prepend=-np.inf) > min_row_gap
    return vertical_order[np.lexsort((x[vertical_order], np.cumsum(starts_row)))]


def _describe_stop(stop: Stop) -> str:
    frame = stop.sharpest_frame
    return f"from {frame.frame_id!r}" if frame.is_photo else f"a stop of {stop.duration_s:.0f} s"


def _format_pose_lines(pose: Pose) -> list[str]:
    if pose.gps:
        return [f"    pose: {{latitude: {pose.y:.7f}, longitude: {pose.x:.7f}}}", "    tolerance_m: 3"]
    return [f"    pose: {{x: {pose.x:.2f}, y: {pose.y:.2f}, yaw_deg: {pose.yaw_deg:.1f}}}"]
