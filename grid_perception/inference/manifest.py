"""The schema of manifest.json, which describes a bundle's networks and their settings.

Field names and their order are hashed into `Bundle.model_hash`, so they must not change.
"""

from typing import Any, Dict, List, Literal, Optional, Tuple

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator
from typing_extensions import Annotated

FORMAT_VERSION = 3
_FORMAT_2_FIELDS = (
    "square",
    "window",
    "preprocessing",
    "suppression",
    "detector_only",
    "inherited",
    "reading",
)

Preprocessing = Literal["guided_filter", "equalise"]
Suppression = Literal["iou", "diou", "ios"]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StoredFile(_StrictModel):
    """Identifies one file of a bundle by its name and hash."""

    name: str = Field(pattern=r"^\w[\w.-]*$")  # no path separators, so it cannot leave the bundle directory
    sha256: str


class NetworkSpec(_StrictModel):
    """Describes a network whose input is batch x height x width x channels of uint8, in BGR order."""

    int8: StoredFile
    float16: StoredFile
    self_test: StoredFile  # an input image and its expected outputs
    input_hwc: Tuple[int, int, int]  # the typical input shape, for which engines are prebuilt
    max_batch: int = Field(default=1, ge=1)  # the capacity of the GPU buffers; larger batches are split


class InheritedDetector(_StrictModel):
    """Describes a detector of the base bundle, kept for the classes that fine-tuning did not train."""

    network: NetworkSpec
    classes: List[Optional[str]]  # one per score channel; null if another detector provides that class
    recipe: str


class AngleRegressorSettings(_StrictModel):
    """Configures the switch angle regressor. The defaults match every bundle of format 1."""

    context: float = Field(default=1.3, gt=0, le=4)  # crop side divided by the longer side of the box
    # The logit that maps to a probability of 0.5. It is positive because training crops are mostly
    # switches, and real hard negatives vary more than the training ones.
    even_odds_logit: float = Field(default=4.0, allow_inf_nan=False)


class CloseUpSettings(_StrictModel):
    """Configures the `close_up` network, which detects line defects in the whole image."""

    classes: List[Optional[str]]  # one per score channel; null discards the channel
    additional_classes: List[str] = []  # the bundle's classes that no other network detects
    long_side: int = Field(ge=32, le=8192)
    photo_sides: List[Annotated[int, Field(ge=32, le=8192)]] = []  # if any, photos use these long sides
    score_exponent: float = Field(default=1.0, gt=0, le=10)  # maps its scores onto the bundle's thresholds


class Manifest(_StrictModel):
    """Describes a bundle: its task, classes, thresholds, networks, preprocessing and NMS."""

    format_version: int = FORMAT_VERSION
    task: str
    classes: List[str] = Field(min_length=1)  # the detector's score channels, then the inherited classes
    thresholds: Dict[str, float]
    long_side: Optional[int] = Field(ge=32, le=8192)  # frames are resized to it; null: full resolution
    max_iou: float = Field(default=0.5, gt=0, le=1)  # the NMS overlap threshold
    exclusive_classes: bool = False  # an object has one class, so NMS works across classes
    networks: Dict[str, NetworkSpec]
    recipe: str
    training_data: List[str]
    figures: Dict[str, float] = {}  # evaluation metrics
    square: bool = False  # the input is fixed at long_side x long_side, and images are stretched to it
    window: Optional[int] = Field(default=None, ge=32, le=8192)  # the side of tiles that overlap by half
    preprocessing: Tuple[Preprocessing, ...] = ()
    suppression: Suppression = "iou"  # the overlap metric that max_iou limits
    detector_only: bool = False  # skips the additional inference passes of the task's inspector
    inherited: Dict[str, InheritedDetector] = {}
    reading: AngleRegressorSettings = AngleRegressorSettings()
    close_up: Optional[CloseUpSettings] = None

    def get_all_networks(self) -> Dict[str, NetworkSpec]:
        """Return every network by name, including the inherited detectors."""
        return {**self.networks, **{name: detector.network for name, detector in self.inherited.items()}}

    def get_classes_by_detector(self) -> Dict[str, List[Optional[str]]]:
        """Return the class of each score channel, by detector name. None marks an unused channel."""
        inherited = {name: detector.classes for name, detector in self.inherited.items()}
        other_classes = {name for class_names in inherited.values() for name in class_names}
        other_classes.update(self.close_up.additional_classes if self.close_up else ())
        return {"detector": [name for name in self.classes if name not in other_classes], **inherited}

    def get_class_thresholds(self, min_score: Optional[float] = None) -> List[float]:
        """Return the score thresholds in the order of `classes`. `min_score`, if given, replaces them all."""
        return [self.thresholds[name] if min_score is None else min_score for name in self.classes]

    @model_validator(mode="after")
    def _check_consistency(self) -> "Manifest":
        if set(self.thresholds) != set(self.classes):
            raise ValueError("thresholds must name exactly the classes")
        if "detector" not in self.networks:
            raise ValueError("networks must include 'detector'")
        if any(set(detector.classes) - {None, *self.classes} for detector in self.inherited.values()):
            raise ValueError("inherited classes must be among the classes")
        if self.close_up and "close_up" not in self.networks:
            raise ValueError("close_up settings require a 'close_up' network")
        return self

    @model_serializer(mode="wrap")
    def _serialise_in_oldest_format(self, serialise: Any) -> Dict[str, Any]:
        """Omit the fields after format 1 that have their default values, and write the oldest format.

        Such a bundle keeps its `model_hash`, and older releases can load it.
        """
        default_fields = [
            name for name in _FORMAT_2_FIELDS if getattr(self, name) == Manifest.model_fields[name].default
        ]
        document = {name: value for name, value in serialise(self).items() if name not in default_fields}
        if self.close_up:
            return {**document, "format_version": 3}
        document.pop("close_up", None)
        return {**document, "format_version": 1 if len(default_fields) == len(_FORMAT_2_FIELDS) else 2}
