"""Profiles: YAML files that configure a robot's detectors, topics, models and alarm rules."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, List

from pydantic import Field, field_validator

from grid_perception import get_resource_path
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.errors import UserError
from grid_perception.core.rotation import RotationSetting
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.yaml_files import format_suggestion, load_yaml
from grid_perception.inspectors import TASKS
from grid_perception.perception.frame_processor import CAMERA_TIMEOUT_S
from grid_perception.profiles.model_settings import ModelSettings

SHIPPED_PROFILES = ("xavier_drone", "patrol_robot", "replay")
# Each of these runs in a separate low-priority process, so that it never delays the other detectors.
SLOW_TASKS = frozenset({"strand"})


class CameraSettings(StrictModel):
    """Configures the image inputs. Each field is also a parameter of the detector nodes."""

    camera_topic: str = Field(
        default="/camera/image_raw", min_length=1, description="Image topic or rtsp:// URL of the video"
    )
    photo_topic: str = Field(
        default="",
        description="Image or CompressedImage topic of photos, which are queued and evaluated individually",
    )
    rotation_deg: RotationSetting = Field(
        default="auto",
        description="Clockwise rotation that makes the images upright: 0, 90, 180, 270, or auto for tf's",
    )
    camera_timeout_s: float = Field(
        default=CAMERA_TIMEOUT_S,
        gt=0,
        description="Time without a decodable frame after which the status no_frames is reported",
    )


class Profile(CameraSettings):
    """Holds the validated contents of a profile file."""

    format_version: int = Field(default=1, ge=1, le=1, description="Version of the profile format")
    detectors: List[str] = Field(min_length=1, description="Tasks for which a detector runs")
    models: Dict[str, ModelSettings] = Field(default={}, description="Model settings by task")
    pose_topic: str = Field(default="", description="Topic of the robot's pose, or /tf; empty to select one")
    camera_info_topic: str = Field(
        default="", description="CameraInfo topic of the video; empty for the one beside its images"
    )
    site: str = Field(default="", description="Path of the site file; empty for none")
    data_dir: str = Field(default="", description="Directory of the journal; empty for the default")
    alarms: AlarmSettings = Field(default=AlarmSettings(), description="Alarm rules and limits")

    @field_validator("detectors", "models")
    @classmethod
    def _check_tasks(cls, tasks: Any) -> Any:
        for task in tasks:
            if task not in TASKS:
                raise ValueError(f"unknown task {task}{format_suggestion(task, TASKS)}")
        if len(set(tasks)) < len(tasks):
            raise ValueError("a detector is listed twice")
        return tasks

    def get_model_settings(self, task: str) -> ModelSettings:
        """Return the model settings of `task`, or the defaults if the profile has none."""
        return self.models.get(task, ModelSettings())


def resolve_profile_path(name: Path | str) -> Path:
    """Return the absolute path of a profile, given the name of a shipped profile or a file path.

    Raises:
        UserError: If the file does not exist.
    """
    if name in SHIPPED_PROFILES:
        path = get_resource_path("config") / f"{name}.yaml"
    else:
        path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"the profile {name} is neither a file nor one of {', '.join(SHIPPED_PROFILES)}")
    return path.resolve()


def load_profile(name: Path | str) -> Profile:
    """Load and validate a profile, given the name of a shipped profile or a file path.

    Relative paths in it are resolved against its directory, since nodes have no fixed working directory.

    Raises:
        UserError: If the file is missing or invalid.
    """
    profile_path = resolve_profile_path(name)
    profile = load_yaml(profile_path, Profile)

    def resolve_path(path: str) -> str:
        return str(profile_path.parent / Path(path).expanduser()) if path else ""

    models = {
        task: settings.model_copy(update={"model": resolve_path(settings.model)})
        for task, settings in profile.models.items()
    }
    return profile.model_copy(
        update={
            "models": models,
            "site": resolve_path(profile.site),
            "data_dir": resolve_path(profile.data_dir),
        }
    )
