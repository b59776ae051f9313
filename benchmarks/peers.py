"""The virtual environment and models of the peers (Ultralytics and SAHI), created once in the cache.

The models have random weights and two classes. They produce no detections and so spend no time on
non-maximum suppression, which favours them.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from grid_perception.core.cache import get_cache_directory

_REQUIREMENTS_PATH = Path(__file__).parents[1] / "requirements" / "peers.txt"
CACHE_DIRECTORY = (
    get_cache_directory("peers") / hashlib.sha256(_REQUIREMENTS_PATH.read_bytes()).hexdigest()[:12]
)
PYTHON_PATH = CACHE_DIRECTORY / "venv" / "bin" / "python"
NETWORKS = ("yolo26n", "yolo11n")
# The peers get the allocator settings that this package applies to itself, and make no network connections.
ENVIRONMENT = {
    **os.environ,
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "PYTHONDONTWRITEBYTECODE": "",  # Without cached bytecode, every start would recompile the libraries.
    "PYTHONPYCACHEPREFIX": str(CACHE_DIRECTORY / "bytecode"),
    "YOLO_CONFIG_DIR": str(CACHE_DIRECTORY),
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "CI": "true",  # disables OpenVINO's telemetry
}
_EXPORT_SCRIPT = """
import sys
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import USER_CONFIG_DIR

(USER_CONFIG_DIR / "Arial.ttf").touch()  # prevents a download of the font
network, name, height, width = sys.argv[1:]
yolo = YOLO(f"{network}.yaml")
yolo.model = DetectionModel(f"{network}.yaml", nc=2, verbose=False)
yolo.model.args = {"task": "detect"}
yolo.save(f"{name}.pt")
size = int(height), int(width)
YOLO(f"{name}.pt").export(format="openvino", int8=True, imgsz=size, data="calibration.yaml")
"""


def export_models(input_hw: tuple[int, int], calibration_directory: Path) -> dict[str, Path]:
    """Export the peers' models unless they are cached.

    Args:
        input_hw: The networks' input height and width.
        calibration_directory: Images for int8 calibration.

    Returns:
        Model paths by display name: the OpenVINO int8 models, followed by the default PyTorch model.
    """
    install_environment()
    model_paths = {}
    for network in NETWORKS:
        name = f"{network}-{input_hw[1]}x{input_hw[0]}"
        export_directory = CACHE_DIRECTORY / f"{name}_int8_openvino_model"
        if not (export_directory / "metadata.yaml").exists():
            (CACHE_DIRECTORY / "calibration.yaml").write_text(
                f"{{train: {calibration_directory}, val: {calibration_directory}, names: [a, b]}}"
            )
            _run_command(PYTHON_PATH, "-c", _EXPORT_SCRIPT, network, name, *input_hw)
        model_paths[f"{network} OpenVINO int8"] = export_directory
    model_paths[f"{network} PyTorch"] = CACHE_DIRECTORY / f"{name}.pt"
    return model_paths


def install_environment() -> None:
    """Create the peers' virtual environment unless it is already installed."""
    marker_path = CACHE_DIRECTORY / "installed"
    if not marker_path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        _run_command(sys.executable, "-m", "venv", CACHE_DIRECTORY / "venv")
        _run_command(PYTHON_PATH, "-m", "pip", "install", "--quiet", "--requirement", _REQUIREMENTS_PATH)
        marker_path.touch()


def _run_command(*command: object) -> None:
    subprocess.run(
        list(map(str, command)), check=True, cwd=CACHE_DIRECTORY, env=ENVIRONMENT, stdout=sys.stderr
    )
