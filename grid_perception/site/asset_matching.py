"""Matches detected switches to the site's assets. An ambiguous detection stays unmatched."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.observation import Observation
from grid_perception.geometry.poses import Pose
from grid_perception.site.camera_direction import CameraDirection, get_camera_direction, has_turned
from grid_perception.site.model import Asset, Site, Station, View
from grid_perception.site.registration import (
    Features,
    Registration,
    assign_detections,
    extract_features,
    is_same_view,
    make_thumbnail,
    register_image,
)

# Within this distance and yaw difference of a station, its switches may be in view.
_VISIBILITY_RANGE_M, _VISIBILITY_RANGE_DEG = 2.5, 60.0
_DECISIVE_INLIER_RATIO = 1.5  # between two views' registrations of the same detections
# The camera's direction selects a view if every other is this many times as far, plus this many degrees.
_DECISIVE_DIRECTION_RATIO, _DECISIVE_DIRECTION_MARGIN_DEG = 2.0, 2.0


class AssetMatches(NamedTuple):
    """The result of matching one frame's detections to the site's assets."""

    assets: dict[int, Asset]  # by detection index
    other_station_indices: frozenset[int] = frozenset()  # detections of another view's or station's switches
    station: Station | None = None
    view_name: str = ""  # "" for a station without views
    is_camera_turning: bool = False


class StationLocator:
    """Looks up the stations of a site by robot pose."""

    def __init__(self, site: Site) -> None:
        self._stations = [(station, station.target_pose) for station in site.stations]

    def find_station_at(self, pose: Pose | None) -> Station | None:
        """Return the nearest station whose tolerances contain `pose`, or None."""
        if pose is None:
            return None
        candidates = []
        for station, target in self._stations:
            if target and target.is_near(pose, station.tolerance_m, station.tolerance_deg):
                position_error = target.compute_distance_m(pose) / station.tolerance_m
                yaw_error = target.compute_yaw_difference_deg(pose) / station.tolerance_deg
                candidates.append((position_error + yaw_error, station))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def list_nearby_stations(self, pose: Pose | None) -> list[Station]:
        """Return the stations whose assets may be in view from `pose`. An unknown pose excludes none."""
        return [
            station
            for station, target in self._stations
            if (station.assets or station.views)
            and (
                target is None
                or pose is None
                or target.is_near(
                    pose,
                    _VISIBILITY_RANGE_M + station.tolerance_m,
                    180 if station.views else _VISIBILITY_RANGE_DEG,
                )
            )
        ]


def has_lookalike(station: Station, site: Site) -> bool:
    """Return whether a reference image of another station would be matched as `station`."""
    candidates = _list_candidates([station], None, None)
    other_views = (view for other in site.stations if other is not station for view in other.list_views())
    return any(
        _register_views(candidates, _load_reference_features(view.picture), _stack_boxes(view))
        for view in other_views
    )


class _Candidate(NamedTuple):
    """A view that a frame may show."""

    station: Station
    view: View
    direction_error_deg: float | None  # None unless both the camera's direction and the view's are known

    @property
    def is_in_tolerance(self) -> bool:
        """Return whether the camera's direction permits this view."""
        return (self.direction_error_deg or 0) <= self.station.tolerance_deg

    def is_nearer_than(self, other: _Candidate) -> bool:
        """Return whether the camera's direction clearly selects this view rather than `other`."""
        if self.direction_error_deg is None or other.direction_error_deg is None:
            return False
        limit_deg = _DECISIVE_DIRECTION_RATIO * self.direction_error_deg + _DECISIVE_DIRECTION_MARGIN_DEG
        return other.direction_error_deg > limit_deg


class _Keyframe(NamedTuple):
    """A registered frame, whose boxes are reused for later frames until the camera moves."""

    station: Station
    view: View
    asset_xyxy: Floats  # the view's assets, projected into the frame
    other_station_xyxy: Floats  # the detections of a neighbouring station's switches
    known_xyxy: Floats  # every detection, and every asset that had none
    pose: Pose | None
    direction: CameraDirection | None


class _RegistrationAttempt(NamedTuple):
    thumbnail: Pixels
    detection_count: int
    station_name: str
    direction: CameraDirection | None


class AssetMatcher:
    """Matches the switch detections of one camera to assets, by registration with reference images."""

    def __init__(self, locator: StationLocator) -> None:
        self._locator = locator
        self._keyframe: _Keyframe | None = None
        self._last_attempt: _RegistrationAttempt | None = None
        self._direction: CameraDirection | None = None  # of the latest frame

    def match_assets(
        self, observation: Observation, pose: Pose | None, current_station: Station | None
    ) -> AssetMatches:
        """Match the detections of `observation` to assets.

        Args:
            observation: A frame of the switch detector. Only one with a JPEG can become a keyframe.
            pose: The robot's pose at the frame's stamp, if known.
            current_station: The station that the robot is known to be at, if any.
        """
        detected_xyxy = observation.detections.xyxy
        previous_direction, self._direction = self._direction, get_camera_direction(observation.capture)
        is_turning = bool(previous_direction and self._direction) and has_turned(
            previous_direction, self._direction
        )
        keyframe = self._keyframe
        # Identical cabinets in two views have the same boxes, so only the direction shows the change.
        has_left_view = keyframe and keyframe.view.name and has_turned(keyframe.direction, self._direction)
        if observation.is_photo or has_left_view:
            self._discard_keyframe()
        if observation.jpeg and len(detected_xyxy):
            # This discards a stale keyframe, so that the registration is not skipped as a repeat.
            self._match_to_keyframe(detected_xyxy, pose, current_station)
            self._update_keyframe(observation, observation.jpeg, pose, current_station)
        matches = self._match_to_keyframe(detected_xyxy, pose, current_station)
        return matches._replace(is_camera_turning=is_turning)

    def _match_to_keyframe(
        self, detected_xyxy: Floats, pose: Pose | None, current_station: Station | None
    ) -> AssetMatches:
        """Assign detections to the keyframe's boxes, or discard the keyframe if the camera has moved."""
        keyframe = self._keyframe
        if keyframe is None:
            return AssetMatches({})
        assignments = assign_detections(keyframe.asset_xyxy, detected_xyxy)
        detection_count, outlier_count = len(detected_xyxy), 0
        if len(assignments) < detection_count:
            outlier_count = detection_count - len(assign_detections(keyframe.known_xyxy, detected_xyxy))
        # One outlier among many detections is a false positive, or a switch that was occluded.
        max_outlier_count = 1 if detection_count > 3 else 0
        has_robot_moved = keyframe.pose is not None and not keyframe.pose.is_within_noise(pose)
        has_station_changed = current_station is not None and current_station is not keyframe.station
        if outlier_count > max_outlier_count or has_robot_moved or has_station_changed:
            self._discard_keyframe()
            return AssetMatches({})
        assets = {
            detection_index: keyframe.view.assets[asset_index]
            for asset_index, detection_index in assignments.items()
        }
        other_station_indices = assign_detections(keyframe.other_station_xyxy, detected_xyxy).values()
        return AssetMatches(assets, frozenset(other_station_indices), keyframe.station, keyframe.view.name)

    def _discard_keyframe(self) -> None:
        self._keyframe = None
        self._last_attempt = None

    def _update_keyframe(
        self, observation: Observation, jpeg: bytes, pose: Pose | None, current_station: Station | None
    ) -> None:
        """Register the frame with the nearby views, and make it the keyframe if one clearly matches."""
        nearby_stations = self._locator.list_nearby_stations(pose)
        if current_station:
            stations = [current_station] if current_station.list_views() else []
        else:
            # Cabinets can be identical, so the image alone selects a station only where no pose can.
            stations = [station for station in nearby_stations if not (pose and station.pose)]
        detected_xyxy = observation.detections.xyxy
        station_name = current_station.name if current_station else ""
        if not stations or not self._record_new_attempt(jpeg, len(detected_xyxy), station_name):
            return
        self._keyframe = None
        candidates = _list_candidates(stations + nearby_stations, pose, self._direction)
        registrations = _register_views(
            candidates, extract_features(jpeg, observation.size_wh), detected_xyxy
        )
        selection = _select_view(registrations, {station.name for station in stations})
        if selection is None:
            return
        selected, best = selection
        matched_indices = set(best.assignments.values())
        other_station_indices: set[int] = set()
        for candidate, other in registrations:
            if candidate is selected:
                continue
            # The pose or the camera's direction breaks a tie between identical cabinets.
            # Without them, the inlier counts must be decisive.
            is_same_station = candidate.station is selected.station
            is_located = selected.is_nearer_than(candidate) if is_same_station else bool(current_station)
            min_inlier_ratio = 1 / _DECISIVE_INLIER_RATIO if is_located else _DECISIVE_INLIER_RATIO
            if matched_indices.isdisjoint(other.assignments.values()):
                other_station_indices.update(other.assignments.values())
            elif best.inlier_count < min_inlier_ratio * other.inlier_count:
                return
        undetected_xyxy = np.delete(best.xyxy, list(best.assignments), axis=0)
        self._keyframe = _Keyframe(
            station=selected.station,
            view=selected.view,
            asset_xyxy=best.xyxy,
            other_station_xyxy=detected_xyxy[sorted(other_station_indices)],
            known_xyxy=np.concatenate([detected_xyxy, undetected_xyxy]),
            pose=pose,
            direction=self._direction,
        )

    def _record_new_attempt(self, jpeg: bytes, detection_count: int, station_name: str) -> bool:
        """Record a registration attempt, or return False if it repeats the last or `jpeg` is undecodable.

        Registration takes about 100 ms, so it is skipped while its inputs are unchanged.
        """
        grey = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8)
        if grey is None:
            return False
        thumbnail, last = make_thumbnail(np.asarray(grey, np.uint8)), self._last_attempt
        if (
            last is not None
            and last.detection_count == detection_count
            and last.station_name == station_name
            and not has_turned(last.direction, self._direction)
            and is_same_view(last.thumbnail, thumbnail)
        ):
            return False
        self._last_attempt = _RegistrationAttempt(thumbnail, detection_count, station_name, self._direction)
        return True


def _list_candidates(
    stations: list[Station], pose: Pose | None, direction: CameraDirection | None
) -> list[_Candidate]:
    """Return each view of `stations` once, except those that a camera in `direction` cannot see."""
    candidates = []
    for station in {station.name: station for station in stations}.values():
        for view in station.list_views():
            error_deg = None
            if direction and view.direction:
                error_deg = direction.convert_to_pose(pose, station.target_pose).compute_angle_deg(
                    view.direction
                )
            if (error_deg or 0) <= max(_VISIBILITY_RANGE_DEG, station.tolerance_deg):
                candidates.append(_Candidate(station, view, error_deg))
    return candidates


def _register_views(
    candidates: list[_Candidate], frame: Features, detected_xyxy: Floats
) -> list[tuple[_Candidate, Registration]]:
    """Return the registrations that assign at least one detection to an asset."""
    registrations = []
    for candidate in candidates:
        reference = _load_reference_features(candidate.view.picture)
        registration = register_image(reference, _stack_boxes(candidate.view), frame, detected_xyxy)
        if registration and registration.assignments:
            registrations.append((candidate, registration))
    return registrations


def _select_view(
    registrations: list[tuple[_Candidate, Registration]], station_names: set[str]
) -> tuple[_Candidate, Registration] | None:
    """Return the registration with the most inliers, or that station's view nearest to the camera's axis."""
    eligible = [
        pair for pair in registrations if pair[0].station.name in station_names and pair[0].is_in_tolerance
    ]
    if not eligible:
        return None
    selection = max(eligible, key=lambda pair: pair[1].inlier_count)
    for candidate, registration in eligible:
        if candidate.station is selection[0].station and candidate.is_nearer_than(selection[0]):
            selection = candidate, registration
    return selection


def _stack_boxes(view: View) -> Floats:
    return np.array([asset.box for asset in view.assets], np.float32)


@functools.lru_cache(maxsize=128)
def _load_reference_features(image_path: Path) -> Features:
    return extract_features(image_path.read_bytes())
