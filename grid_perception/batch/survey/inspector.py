"""Runs the detectors of a profile on one decoded frame."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inspectors.anonymizer import MIN_HEAD_CANDIDATE_SCORE
from grid_perception.inspectors.base import Inspector
from grid_perception.inspectors.multi_scale import MultiScaleInspector
from grid_perception.profiles.model_settings import InspectorLoader
from grid_perception.profiles.profile import Profile


class SurveyResult(NamedTuple):
    """The detections of every task in one frame."""

    detections_by_inspector: dict[Inspector, Detections]
    head_candidates: Detections | None  # for the anonymizer, if the shipped safety model inspected a photo


class SurveyInspector:
    """Implements `FrameInspector` for several tasks. Not thread-safe."""

    def __init__(self, loaders: tuple[InspectorLoader, ...], thread_count: int) -> None:
        self.max_input_side: int | None = None  # The evidence needs the full resolution.
        self._inspectors: list[Inspector] = []
        self._head_inspector: Inspector | None = None
        self._head_thresholds = np.empty(0, np.float32)
        for loader in loaders:
            settings = loader.settings
            if loader.task == "safety" and not settings.model:
                # The anonymizer's candidates are a superset of the detections, so one inference gives both.
                min_score = min(
                    MIN_HEAD_CANDIDATE_SCORE, 1 if settings.min_score is None else settings.min_score
                )
                candidate_settings = settings.model_copy(update={"min_score": min_score})
                inspector = self._head_inspector = candidate_settings.load_inspector("safety", thread_count)
                thresholds = inspector.bundle.manifest.get_class_thresholds(settings.min_score)
                self._head_thresholds = np.array(thresholds, np.float32)
            else:
                inspector = loader(thread_count)
            # Every head matters to the anonymizer, with or without a helmet.
            if isinstance(inspector, MultiScaleInspector) and loader.task != "safety":
                inspector.refines_only_violations = True
            self._inspectors.append(inspector)
        self.model_hash = "+".join(inspector.model_hash for inspector in self._inspectors)

    def inspect(self, frame: Frame) -> SurveyResult:
        """Run every detector on `frame`."""
        frames = {
            side: _reduce_photo(frame, side) for side in {each.max_input_side for each in self._inspectors}
        }
        detections = {each: each.inspect(frames[each.max_input_side]) for each in self._inspectors}
        if self._head_inspector is None:
            return SurveyResult(detections, None)
        candidates = detections[self._head_inspector]
        is_detected = candidates.scores >= self._head_thresholds[candidates.class_ids]
        detections[self._head_inspector] = candidates[is_detected]
        return SurveyResult(detections, candidates if frame.is_photo else None)


def _reduce_photo(frame: Frame, min_long_side: int | None) -> Frame:
    """Return a photo halved while its long side stays at least `min_long_side`, as `detect` decodes it.

    Each inference pass would otherwise resize the full image again.
    """
    if not frame.is_photo or min_long_side is None:
        return frame
    width, height = frame.size_wh
    while max(width, height) >= 2 * min_long_side and min(width, height) > 1:
        width, height = width // 2, height // 2
    return replace(frame, pixels=frame.get_resized_pixels((width, height)), source_size_wh=frame.size_wh)


@dataclass(frozen=True)
class SurveyLoader:
    """Loads a `SurveyInspector` for a given thread count. It is picklable, for Ray workers."""

    loaders: tuple[InspectorLoader, ...]

    @classmethod
    def from_profile(cls, profile: Profile) -> SurveyLoader:
        """Create the loader of the profile's detectors.

        Raises:
            UserError: If the profile has the switch detector, whose inspections need a replay.
        """
        if "switch" in profile.detectors:
            raise UserError(
                "a survey does not read switches: remove switch from the profile, or use `replay`"
            )
        return cls(
            tuple(InspectorLoader(task, profile.get_model_settings(task)) for task in profile.detectors)
        )

    def __call__(self, thread_count: int) -> SurveyInspector:
        """Load the inspector with `thread_count` CPU threads."""
        return SurveyInspector(self.loaders, thread_count)
