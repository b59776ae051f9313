"""The model settings shared by profiles, detector node parameters and command-line options."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

from pydantic import Field, field_validator

from grid_perception.core.strict_model import StrictModel
from grid_perception.inference.network import Backend
from grid_perception.inspectors import DEFAULT_BACKEND, DEFAULT_WINDOWS, WindowMode, load_inspector

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector


class ModelSettings(StrictModel):
    """Selects a model bundle and how it runs. Each field is also a parameter of the detector nodes."""

    model: str = Field(default="", description="Directory of a model bundle; empty for the shipped bundle")
    backend: Backend = Field(
        default=DEFAULT_BACKEND,
        description="Inference backend: auto, onnxruntime, onnxruntime-float or tensorrt",
    )
    threads: int = Field(default=1, ge=1, le=64, description="Number of CPU threads used for inference")
    min_score: Optional[float] = Field(
        default=None,
        ge=0,
        le=1,
        description="Minimum detection score for all classes; unset for the bundle's per-class thresholds",
    )
    windows: WindowMode = Field(
        default=DEFAULT_WINDOWS,
        description="Strand detector: scan along the conductors (attention) or the whole image (all)",
    )

    @field_validator("min_score", mode="before")
    @classmethod
    def _parse_null(cls, value: Any) -> Any:
        """Convert "null" to None: `ros2 param dump` writes null, which ROS loads back as a string."""
        return None if value == "null" else value

    @classmethod
    def from_options(
        cls,
        model: Path | None = None,
        backend: str = DEFAULT_BACKEND,
        min_score: float | None = None,
        windows: str = DEFAULT_WINDOWS,
    ) -> ModelSettings:
        """Create settings from command-line options.

        Validation is deferred to `load_inspector`, whose UserError lists the valid choices.
        """
        options: dict[str, Any] = {"backend": backend, "min_score": min_score, "windows": windows}
        return cls.model_construct(model=str(model or ""), **options)

    def load_inspector(self, task: str, threads: int | None = None) -> Inspector:
        """Load the inspector for `task` with these settings.

        Args:
            task: One of `inspectors.TASKS`.
            threads: Overrides the `threads` field, unless None.

        Raises:
            UserError: If a setting is invalid, or the bundle cannot be loaded.
        """
        thread_count = self.threads if threads is None else threads
        return load_inspector(task, self.model, self.backend, thread_count, self.min_score, self.windows)


@dataclass(frozen=True)
class InspectorLoader:
    """Loads an inspector for a given thread count. It is picklable, so that Ray workers can call it."""

    task: str
    settings: ModelSettings

    def __call__(self, threads: int) -> Inspector:
        """Load the inspector with `threads` CPU threads."""
        return self.settings.load_inspector(self.task, threads)
