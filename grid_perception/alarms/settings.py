"""The ``alarms`` section of a profile. Each leaf is also a parameter of the alarm node."""

from typing import Any, Dict, List, Literal, get_args

from pydantic import Field, model_validator

from grid_perception.core.strict_model import StrictModel

AlarmKind = Literal[
    "switch_not_thrown",
    "switch_mismatch",
    "no_helmet",
    "fuse_open",
    "plate_unsealed",
    "strand_defect",
    "insulator_defect",
    "line_obstruction",
    "asset_not_seen",
    "camera_blind",
    "detector_silent",
    "input_stale",
    "journal_damaged",
]
Priority = Literal["high", "medium", "low"]
ALARM_KINDS = get_args(AlarmKind)
PRIORITIES = get_args(Priority)


class AlarmRule(StrictModel):
    """The priority and on-delay of one alarm kind."""

    priority: Priority = Field(description="high, medium or low")
    delay_s: float = Field(ge=0, description="On-delay: how long the condition must last")


class DetectionRule(AlarmRule):
    """The rule of an alarm kind that is debounced over detections in consecutive frames."""

    frames: int = Field(ge=1, description="Distinct video frames that must agree")
    min_score: float = Field(
        default=0.0, ge=0, le=1, description="Minimum detection score, applied after the model's threshold"
    )


class DefectRule(DetectionRule):
    """The rule of a fault that may be visible in fewer frames than confirm it."""

    confident_score: float = Field(
        default=0.6, ge=0, le=1, description="Combined score that raises an unconfirmed alarm"
    )


class LineDefectRule(DefectRule):
    """The rule of a defect of a power line."""

    min_spacing_m: float = Field(
        ge=0, description="Smallest distance between two separate defects, below which positions merge them"
    )


class AlarmSettings(StrictModel):
    """One rule for each alarm kind, and the settings that all kinds share."""

    # The delay of the two switch rules is the handle's travel time; a site file can set it per asset.
    switch_not_thrown: DetectionRule = DetectionRule(priority="high", delay_s=2.0, frames=3)
    switch_mismatch: DetectionRule = DetectionRule(priority="high", delay_s=2.0, frames=3)
    no_helmet: DefectRule = DefectRule(priority="high", delay_s=0.3, frames=3)
    fuse_open: DefectRule = DefectRule(priority="medium", delay_s=0.3, frames=3)
    plate_unsealed: DefectRule = DefectRule(priority="low", delay_s=0.3, frames=3)
    # The spacings are those of a bundle's conductors, of a string's discs, and of two nests.
    strand_defect: LineDefectRule = LineDefectRule(priority="high", delay_s=0.0, frames=2, min_spacing_m=0.4)
    insulator_defect: LineDefectRule = LineDefectRule(
        priority="medium", delay_s=0.0, frames=3, min_spacing_m=0.12
    )
    line_obstruction: LineDefectRule = LineDefectRule(
        priority="medium", delay_s=0.0, frames=3, min_spacing_m=1.0
    )
    # This delay is the timeout of an inspection that starts without an inspect goal.
    asset_not_seen: AlarmRule = AlarmRule(priority="medium", delay_s=10.0)
    camera_blind: AlarmRule = AlarmRule(priority="high", delay_s=2.0)
    detector_silent: AlarmRule = AlarmRule(priority="high", delay_s=10.0)
    input_stale: AlarmRule = AlarmRule(priority="high", delay_s=3.0)
    journal_damaged: AlarmRule = AlarmRule(priority="high", delay_s=0.0)

    clear_delay_s: float = Field(
        default=1.0, ge=0, description="Off-delay: how long an object must be normal before its alarm returns"
    )
    featureless_delay_s: float = Field(
        default=8.0, ge=0, description="On-delay of camera_blind for the faults that open sky resembles"
    )
    start_up_s: float = Field(
        default=30.0, ge=0, description="Timeout for the first result of each detector and camera"
    )
    switch_tolerance_deg: float = Field(
        default=7.0, gt=0, lt=45, description="Maximum deviation of a seated switch from its position"
    )
    unlisted_positions_deg: List[float] = Field(
        default=[], description="Positions of every switch that the site file does not list"
    )
    scada_stale_s: float = Field(
        default=30.0, gt=0, description="Maximum age of a SCADA position that is used for verification"
    )
    scada_mode: Literal["auto", "required", "ignored"] = Field(
        default="auto",
        description="Assets that SCADA must report: those it has ever reported, all with positions, or none",
    )
    gateway_mode: Literal["auto", "required", "ignored"] = Field(
        default="auto", description="Whether a gateway must report: once one ever has, always, or never"
    )
    photo_timeout_s: float = Field(
        default=600.0, gt=0, description="Maximum interval between the photos of a detector without video"
    )
    pan_tilt_camera: bool = Field(
        default=False, description="The camera turns by itself, so a changed view implies no robot motion"
    )
    same_place_m: float = Field(
        default=0.5, gt=0, description="Search radius for re-identifying equipment by map pose"
    )
    same_place_gps_m: float = Field(
        default=10.0, gt=0, description="Search radius for re-identifying line defects without bearings"
    )
    flood_limit: int = Field(
        default=10, ge=1, description="Unacknowledged alarms of one kind above which new ones are grouped"
    )
    max_shelve_s: float = Field(default=43200.0, gt=0, description="Maximum duration of a shelve command")
    hold_kinds: List[AlarmKind] = Field(
        default=[], description="Alarm kinds that lock the robot's motion until they are acknowledged"
    )
    pixelate_faces: bool = Field(default=True, description="Pixelate heads in stored images")
    journal_limit_mb: float = Field(default=1000.0, ge=1, description="Size limit of the journal")

    @model_validator(mode="before")
    @classmethod
    def _merge_rule_defaults(cls, values: Any) -> Any:
        """Fill the omitted fields of each partially specified rule with that rule's defaults."""
        if not isinstance(values, dict):
            return values
        rules: Dict[str, Any] = {
            kind: {**cls.model_fields[kind].default.model_dump(), **values[kind]}
            for kind in ALARM_KINDS
            if isinstance(values.get(kind), dict)
        }
        return {**values, **rules}

    def get_rule(self, kind: str) -> AlarmRule:
        """Return the rule for `kind`, which is one of `ALARM_KINDS`."""
        rule: AlarmRule = getattr(self, kind)
        return rule
