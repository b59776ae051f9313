"""The `grid-perception doctor` command."""

from __future__ import annotations

from typing import Iterator, Optional

from typer import Exit, Option
from typing_extensions import Annotated


def run_doctor(
    profile: Annotated[str, Option(help="The profile to check; the default has every model.")] = "replay",
    camera_topic: Annotated[Optional[str], Option(help="A camera that must be sending frames.")] = None,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for the camera's first frame.")] = 3.0,
    build_engines: Annotated[
        bool, Option("--build-engines", help="Build the TensorRT engines now, which can take many minutes.")
    ] = False,
) -> None:
    """Check ROS, DDS, back ends, models and the camera. The exit status is 1 if a check fails."""
    from grid_perception.deployment import checks
    from grid_perception.profiles.profile import load_profile

    settings = load_profile(profile)

    def run_checks() -> Iterator[checks.CheckResult]:
        ros_result = checks.check_ros()
        yield ros_result
        yield from checks.check_dds()
        yield from checks.check_offline_cores()  # It precedes the import that may abort.
        yield from checks.check_backends()
        for task in settings.detectors:
            yield checks.check_model(task, settings.get_model_settings(task), build_engines)
        if ros_result.status == "ok":
            from grid_perception.nodes.camera_check import check_camera

            yield check_camera(camera_topic or settings.camera_topic, wait, required=bool(camera_topic))
        elif camera_topic:
            yield checks.CheckResult("fail", "camera", "it cannot be checked without ROS")

    exit_status = 0
    for status, subject, message in run_checks():
        print(f"{status:5} {subject:16} {message}", flush=True)
        if status == "fail":
            exit_status = 1
    raise Exit(exit_status)
