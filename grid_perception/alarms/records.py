"""The immutable records that the alarm engine stores and publishes.

The field names are the keys of the journal's JSON. Unknown keys are ignored on reading, so renaming a
field silently loses its stored values.
"""

import hashlib
import math
import uuid
from enum import Enum
from typing import Any, Dict, Literal, Optional, Tuple

from pydantic import BaseModel, ConfigDict, Field

from grid_perception.core.capture import MAP_FRAME
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.observation import Observation
from grid_perception.geometry.locations import Location, Point
from grid_perception.geometry.object_location import build_bearing_location
from grid_perception.geometry.poses import Pose
from grid_perception.geometry.rays import Ray, build_rays
from grid_perception.site.model import Box
from grid_perception.site.structures import StructureLocation

AssetStatus = Literal["normal", "abnormal", "unverified", "not_seen"]
CommandAction = Literal["acknowledge", "close", "shelve", "out_of_service", "restore", "confirm", "reject"]
Verdict = Literal["", "confirmed", "rejected"]


class AlarmState(str, Enum):
    """The alarm states of ISA-18.2, most urgent first."""

    UNACKNOWLEDGED = "unacknowledged"
    ACKNOWLEDGED = "acknowledged"
    RETURNED_UNACKNOWLEDGED = "returned_unacknowledged"
    SHELVED = "shelved"
    OUT_OF_SERVICE = "out_of_service"
    SUPPRESSED = "suppressed"  # rejected by an operator, and kept so that its object does not alarm again
    NORMAL = "normal"


class Record(BaseModel):
    """The base class of the journal's records: frozen, with NaN and infinity preserved in JSON."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), ser_json_inf_nan="constants")


class Evidence(Record):
    """The frame and detection that support an alarm. Without a box, it gives only the time and pose."""

    stamp_ns: int
    pose: Optional[Pose] = None
    camera: str = ""
    frame_id: str = ""  # or the file's name, when files are replayed
    model_hash: str = ""
    size_wh: Tuple[int, int] = (0, 0)
    box: Optional[Box] = None
    class_name: str = ""
    score: float = 0.0
    angle_deg: Optional[float] = None  # of a switch's handle, on its face plate
    angle_uncertainty_deg: Optional[float] = None
    is_angle_directed: bool = False  # True: a direction, 0 to 360; False: an axis, 0 to 180
    picture: str = ""  # the image's name in the journal: the SHA-1 of `jpeg`
    # This image is not yet anonymised, so it is excluded from serialisation.
    jpeg: Optional[bytes] = Field(default=None, exclude=True, repr=False)
    ray: Optional[Ray] = Field(default=None, exclude=True, repr=False)  # stored in `Alarm.location`

    @classmethod
    def from_observation(
        cls, observation: Observation, pose: Optional[Pose], detection_index: Optional[int] = None
    ) -> "Evidence":
        """Create the evidence for one detection, or for the whole frame if `detection_index` is None."""
        detections, jpeg = observation.detections, observation.jpeg
        return cls(
            stamp_ns=observation.stamp_ns,
            pose=pose,
            camera=observation.camera,
            frame_id=observation.frame_id,
            model_hash=observation.model_hash,
            size_wh=observation.size_wh,
            box=None if detection_index is None else detections.xyxy[detection_index].tolist(),
            class_name="" if detection_index is None else detections.names[detection_index],
            score=0.0 if detection_index is None else float(detections.scores[detection_index]),
            picture=hashlib.sha1(jpeg).hexdigest() if jpeg else "",
            jpeg=jpeg,
            ray=None
            if detection_index is None
            else build_rays(observation, [detection_index]).get(detection_index),
            **_get_angle_fields(observation, detection_index),
        )

    def strip_jpeg(self) -> "Evidence":
        """Return a copy without the fields that are not serialised, `jpeg` and `ray`."""
        return self.model_copy(update={"jpeg": None, "ray": None})

    def build_location(self) -> Optional[Location]:
        """Return the detection's bearing, or else the robot's position, or None without a detection."""
        if self.ray is not None:
            return build_bearing_location(self.ray)
        if self.box is None or self.pose is None:
            return None
        pose = self.pose
        frame_id = "" if pose.gps else pose.frame_id or MAP_FRAME
        return Location(camera=Point(pose.x, pose.y, gps=pose.gps), frame_id=frame_id)


def _get_angle_fields(observation: Observation, detection_index: Optional[int]) -> Dict[str, Any]:
    """Return the `Evidence` fields of a readable switch's angle, and none for any other detection."""
    readings = observation.detections.switches
    if detection_index is None or readings is None or math.isnan(readings.plate_angles_deg[detection_index]):
        return {}
    return {
        "angle_deg": float(readings.plate_angles_deg[detection_index]),
        "angle_uncertainty_deg": float(readings.uncertainties_deg[detection_index]),
        "is_angle_directed": bool(readings.is_directed[detection_index]),
    }


class Subject(Record):
    """The asset, object, camera or detector that an alarm refers to."""

    key: str  # constant for as long as the object is re-identified
    asset: str = ""
    station: str = ""

    @classmethod
    def from_asset(cls, asset: str, station: str) -> "Subject":
        """Create the subject for the asset named `asset`, at the station named `station`."""
        return cls(key=make_asset_key(asset), asset=asset, station=station)


def make_asset_key(asset_name: str) -> str:
    """Return the `Subject.key` of the asset named `asset_name`."""
    return f"asset:{asset_name}"


class Alarm(Record):
    """One alarm, with the flags from which its ISA-18.2 state is derived."""

    id: str
    kind: str
    priority: str
    subject: Subject
    message: str
    raised_ns: int
    evidence: Evidence
    active: bool = True
    acknowledged: bool = False
    confirmed: bool = True
    shelved_until_ns: Optional[int] = None  # wall clock
    out_of_service: bool = False
    group: str = ""  # the id of the alarm flood that it belongs to
    count: int = 1  # above 1 in the summary of a flood
    possible_repeat_of: str = ""  # the id of an earlier alarm that could not be verified as the same object
    merged_into: str = ""  # the id of the alarm that it was verified to repeat, which closed it
    verdict: Verdict = ""  # an operator's
    suppressed_count: int = 0  # verified re-sightings since an operator rejected it
    location: Optional[Location] = None  # of the object; None if the camera's position was unknown
    placement: Optional[StructureLocation] = None  # approximate unless `location` has a position
    sighting_count: int = 1  # the photos and video tracks that were verified to show the object
    other_frame_ids: Tuple[str, ...] = ()  # of the most recent photos among them, except that of `evidence`
    user: str = ""
    user_ns: int = 0  # wall clock
    note: str = ""

    @property
    def state(self) -> AlarmState:
        """Return the ISA-18.2 state."""
        if self.verdict == "rejected":
            return AlarmState.SUPPRESSED if self.active else AlarmState.NORMAL
        if self.out_of_service:
            return AlarmState.OUT_OF_SERVICE
        if self.shelved_until_ns is not None:
            return AlarmState.SHELVED
        if self.active:
            return AlarmState.ACKNOWLEDGED if self.acknowledged else AlarmState.UNACKNOWLEDGED
        return AlarmState.NORMAL if self.acknowledged else AlarmState.RETURNED_UNACKNOWLEDGED

    @property
    def requires_action(self) -> bool:
        """Return whether the alarm is active, and not shelved, out of service or rejected."""
        return self.state in (AlarmState.UNACKNOWLEDGED, AlarmState.ACKNOWLEDGED)

    @property
    def awaits_acknowledgement(self) -> bool:
        """Return whether the alarm is unacknowledged, and neither shelved nor out of service."""
        return not self.acknowledged and not self.out_of_service and self.shelved_until_ns is None

    def to_summary(self) -> Dict[str, Any]:
        """Return the flat dictionary that the command line prints as JSON."""
        pose = self.evidence.pose
        return {
            "kind": self.kind,
            "state": self.state.value,
            "asset": self.subject.asset or None,
            "station": self.subject.station or None,
            **self.model_dump(
                include={"id", "priority", "confirmed", "message", "group", "count", "user", "note"}
            ),
            "possible_repeat_of": self.possible_repeat_of or None,
            "merged_into": self.merged_into or None,
            "verdict": self.verdict or None,
            "suppressed_count": self.suppressed_count,
            "sighting_count": self.sighting_count,
            **self.evidence.model_dump(
                include={"camera", "frame_id", "box", "class_name", "score", "model_hash"}
            ),
            "pose": pose.to_summary() if pose else None,
            "location": self.location.to_summary() if self.location else None,
            "placement": self.placement.model_dump() if self.placement else None,
        }


class AlarmEvent(Record):
    """One transition or update of an alarm."""

    event: str  # its name, such as "raised"
    stamp_ns: int
    alarm: Alarm  # after the event
    evidence: Optional[Evidence] = None  # None unless an observation caused the event
    stored: bool = Field(default=False, exclude=True)

    def to_summary(self) -> Dict[str, Any]:
        """Return the alarm's summary, preceded by the event's stamp in seconds and its name."""
        return {"stamp": self.stamp_ns / SECOND_NS, "event": self.event, **self.alarm.to_summary()}


class OperatorCommand(Record):
    """An operator's request to change the state of one or more alarms."""

    verb: CommandAction
    target: str  # an alarm id, a flood id, an asset name, or "all"
    user: str
    note: str = ""
    duration_s: float = 0.0  # for "shelve"


class AssetResult(Record):
    """The result of inspecting one asset."""

    asset: str
    station: str
    result: AssetStatus = "not_seen"
    position: str = ""
    verification: str = ""
    detail: str = ""
    stamp_ns: int = 0


class Gap(Record):
    """A time interval that a detector did not inspect."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    task: str
    reason: str
    start_ns: int
    end_ns: int
    start_pose: Optional[Pose] = None
    end_pose: Optional[Pose] = None
    source: str = ""  # the file's name, or the image's frame_id
