"""The checks of `grid-perception doctor` that need no ROS node."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import shutil
from pathlib import Path
from typing import Iterator, Literal, NamedTuple

from grid_perception.core.errors import UserError
from grid_perception.deployment.middleware import DEFAULT_MIDDLEWARE, is_fast_dds
from grid_perception.deployment.supervisor import get_ros_unavailable_reason
from grid_perception.profiles.model_settings import ModelSettings

_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_SEGMENT_SIZE_MB = 256  # the shared-memory segment size in config/fastdds_large_images.xml


class CheckResult(NamedTuple):
    """One line of the output of `doctor`."""

    status: Literal["ok", "warn", "fail"]
    subject: str
    message: str


def check_ros() -> CheckResult:
    """Check that rclpy and the package's generated messages can be imported."""
    if reason := get_ros_unavailable_reason():
        return CheckResult("warn", "ROS", f"{reason}. Only the nodes need it; detect and replay do not.")
    distribution = os.environ.get("ROS_DISTRO", "ROS 2")
    return CheckResult("ok", "ROS", f"{distribution}, with the messages of grid_perception")


def check_dds() -> Iterator[CheckResult]:
    """Yield the DDS configuration, then any problem with its profile file or with shared memory."""
    is_localhost_only = (
        os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    )
    discovery_range = "this machine only" if is_localhost_only else "the local network"
    middleware = os.environ.get("RMW_IMPLEMENTATION") or DEFAULT_MIDDLEWARE
    domain_id = os.environ.get("ROS_DOMAIN_ID", "0")
    yield CheckResult("ok", "DDS", f"{middleware}, domain {domain_id}, {discovery_range}")

    profile_path = os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE")
    if not is_fast_dds(middleware):
        if profile_path:
            yield CheckResult("warn", "DDS", f"{middleware} ignores FASTRTPS_DEFAULT_PROFILES_FILE")
        return
    if profile_path and not Path(profile_path).is_file():
        message = f"FASTRTPS_DEFAULT_PROFILES_FILE names {profile_path}, which does not exist"
        yield CheckResult("fail", "DDS", message)

    directory = _SHARED_MEMORY_DIRECTORY
    free_mb = shutil.disk_usage(directory).free // 2**20 if directory.is_dir() else 0
    if free_mb < _SEGMENT_SIZE_MB:
        message = f"{directory} has {free_mb} MB free, too little for large frames; in Docker, use --ipc=host"
        yield CheckResult("warn", "DDS", message)


def check_offline_cores() -> Iterator[CheckResult]:
    """Yield a warning if this ONNX Runtime aborts on an Arm CPU with offline cores, without importing it."""
    if platform.machine() != "aarch64":
        return
    versions = (
        distribution.version
        for name in ("onnxruntime", "onnxruntime_gpu")
        for distribution in importlib.metadata.distributions(name=name)
    )
    version = next(versions, "0")
    if tuple(map(int, version.split(".")[:2])) < (1, 19):
        return
    message = (
        f"{version} can abort while CPU cores are offline, as in a Jetson's low-power modes; "
        "install 'onnxruntime<1.19', or select a mode with all cores with nvpmodel"
    )
    online, present = ((_CPU_DIRECTORY / name).read_text() for name in ("online", "present"))
    if online != present or "tegra" in platform.release():
        yield CheckResult("warn", "ONNX Runtime", message)


def check_backends() -> Iterator[CheckResult]:
    """Yield the ONNX Runtime version and the availability of TensorRT."""
    import onnxruntime

    from grid_perception.inference.backends import get_tensorrt_unavailable_reason

    yield CheckResult("ok", "ONNX Runtime", onnxruntime.__version__)
    if reason := get_tensorrt_unavailable_reason():
        yield CheckResult("warn", "TensorRT", f"{reason}. The CPU will be used.")
    else:
        message = "present; `doctor --build-engines` builds the engines before the nodes first start"
        yield CheckResult("ok", "TensorRT", message)


def check_model(task: str, settings: ModelSettings, build_engines: bool) -> CheckResult:
    """Load and self-test the model of `task`, and build its TensorRT engines if `build_engines` is set."""
    from grid_perception.inference import backends

    subject = f"{task} model"
    requires_tensorrt = build_engines or settings.backend == "tensorrt"
    try:
        # Load on the CPU, because opening the GPU back end would start an engine build in the background.
        inspector = settings.model_copy(update={"backend": "onnxruntime"}).load_inspector(task)
        if requires_tensorrt and (reason := backends.get_tensorrt_unavailable_reason()):
            raise UserError(f"TensorRT was asked for, but {reason}")
        if build_engines:
            backends.build_engines(inspector.bundle)
    except UserError as error:
        return CheckResult("fail", subject, str(error))
    message = f"{inspector.model_hash} passes its self-test on {inspector.backend}"
    if build_engines:
        message += "; its engines are built"
    return CheckResult("ok", subject, message)
