"""Inspectors, one per task, which map a Frame to Detections.

Inference libraries are imported inside the functions, so that the CLI can import the constants cheaply.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal, get_args

from grid_perception.core.errors import UserError
from grid_perception.core.taxonomy import CLASSES_BY_TASK, check_bundle_classes

if TYPE_CHECKING:
    from grid_perception.inference.bundle import Bundle
    from grid_perception.inspectors.base import Inspector

TASKS = tuple(CLASSES_BY_TASK)
WindowMode = Literal["attention", "all"]
WINDOW_MODES = get_args(WindowMode)
DEFAULT_BACKEND: Final = "auto"
DEFAULT_WINDOWS: Final = "attention"


def load_inspector(
    task: str,
    model: Path | str | None = None,
    backend: str = DEFAULT_BACKEND,
    threads: int = 1,
    min_score: float | None = None,
    windows: str = DEFAULT_WINDOWS,
) -> Inspector:
    """Load the inspector for `task`, and run the self-test of its networks.

    Classes of the bundle that are not in `core.taxonomy` are logged, since they raise no alarm.

    Args:
        task: One of `TASKS`.
        model: Directory of a model bundle. None or "" selects the shipped bundle.
        backend: "auto", "onnxruntime", "onnxruntime-float" or "tensorrt".
        threads: Number of CPU threads used for inference.
        min_score: Score threshold for all classes. None selects the bundle's per-class thresholds.
        windows: For "strand" only: "attention" scans along the conductors, "all" the whole image.

    Raises:
        UserError: If an argument is invalid, or the bundle is damaged or belongs to another task.
    """
    bundle = open_bundle(task, model)
    if bundle.manifest.detector_only:
        from grid_perception.inspectors.base import Inspector

        return Inspector(bundle, backend, threads, min_score)
    if task == "switch":
        from grid_perception.inspectors.switch.inspector import SwitchInspector

        return SwitchInspector(bundle, backend, threads, min_score)
    if task == "strand":
        from grid_perception.inspectors.strand.inspector import StrandInspector

        return StrandInspector(bundle, backend, threads, min_score, windows)
    from grid_perception.inspectors.multi_scale import MultiScaleInspector

    return MultiScaleInspector(bundle, backend, threads, min_score)


def open_bundle(task: str, model: str | Path | None = None) -> Bundle:
    """Read the manifest of the bundle `model`, or of the shipped bundle, without loading its networks.

    Raises:
        UserError: If the manifest is unreadable, or its task or classes do not match `task`.
    """
    from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle

    check_task(task)
    bundle = Bundle.from_directory(Path(model).expanduser() if model else SHIPPED_MODELS_DIRECTORY / task)
    if bundle.manifest.task != task:
        raise UserError(f"the bundle in {bundle.directory} is for {bundle.manifest.task}, not {task}")
    check_bundle_classes(task, bundle.manifest.classes, bundle.directory)
    return bundle


def check_task(task: str) -> None:
    """Raise UserError unless `task` is one of `TASKS`."""
    if task not in TASKS:
        raise UserError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
