"""The parameters of a detector node."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from grid_perception.perception.scheduler import DEFAULT_PHOTO_QUEUE_SIZE
from grid_perception.profiles.model_settings import ModelSettings
from grid_perception.profiles.profile import CameraSettings, Profile


class DetectorSettings(CameraSettings, ModelSettings):
    """The camera and model settings of a profile, and the settings that only a node has."""

    autostart: bool = Field(
        default=True, description="Configure and activate at start-up, without a lifecycle manager"
    )
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        default="auto",
        description="Reliability QoS of the camera subscription: auto, reliable or best_effort",
    )
    photo_queue: int = Field(
        default=DEFAULT_PHOTO_QUEUE_SIZE,
        ge=1,
        le=1000,
        description="Capacity of the photo queue; when it is full, the oldest photo is dropped",
    )
    inspection_timeout_s: float = Field(
        default=30.0, gt=0, description="Duration of one inspection after which the model is reloaded"
    )
    debug_rate_hz: float = Field(default=5.0, gt=0, description="Maximum rate of debug images")
    pixelate_faces: bool = Field(default=True, description="Pixelate faces in the debug image")

    @classmethod
    def from_profile(cls, profile: Profile, task: str) -> DetectorSettings:
        """Return the settings that `profile` gives the detector of `task`."""
        camera_values = profile.model_dump(include=set(CameraSettings.model_fields))
        model_values = profile.get_model_settings(task).model_dump()
        return cls(**camera_values, **model_values, pixelate_faces=profile.alarms.pixelate_faces)
