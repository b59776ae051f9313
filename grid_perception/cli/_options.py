"""Arguments and options that are shared by several commands."""

import os
from pathlib import Path
from typing import Optional

from typer import Argument, Option
from typing_extensions import Annotated

Task = Annotated[str, Argument(help="switch, component, strand or safety.")]
Model = Annotated[Optional[Path], Option(help="A bundle's directory; by default, the shipped one.")]
Threads = Annotated[Optional[int], Option(min=1, help="By default, one a core.")]
Backend = Annotated[str, Option(help="auto, onnxruntime, onnxruntime-float or tensorrt.")]
Rotation = Annotated[
    str, Option(help="Clockwise rotation that makes the images upright: 0, 90, 180, 270, or auto for tf's.")
]
Ray = Annotated[Optional[str], Option(metavar="HOST:PORT", help="A Ray cluster that inspects the photos.")]


def count_usable_cores() -> int:
    """Return the number of CPUs in this process's affinity mask, or in the system if there is no mask."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
