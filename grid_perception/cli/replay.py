"""The `grid-perception replay` command."""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, List, Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._options import Threads, count_usable_cores
from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector
    from grid_perception.profiles.profile import Profile


def run_replay(
    bag: Annotated[Path, Argument(help="A bag; or a video, a photo or a directory of them.")],
    profile: Annotated[
        str, Option(help="patrol_robot, xavier_drone, replay (every detector) or a file.")
    ] = "replay",
    site: Annotated[Optional[Path], Option(help="The site file.")] = None,
    model: Annotated[
        Optional[List[str]],
        Option(
            metavar="TASK=DIR", help="A model bundle that replaces the profile's. Repeat it for each task."
        ),
    ] = None,
    data_dir: Annotated[
        Optional[Path], Option(help="The directory for its journal; by default, a new one.")
    ] = None,
    camera_topic: Annotated[Optional[str], Option(help="Needed when the bag has several cameras.")] = None,
    photo_topic: Annotated[
        Optional[str], Option(help="A topic of photos, each processed independently.")
    ] = None,
    pose_topic: Annotated[Optional[str], Option(help="A pose topic, or /tf; by default, the best.")] = None,
    camera_info_topic: Annotated[
        Optional[str], Option(help="The video's CameraInfo; by default, the one beside its topic.")
    ] = None,
    expect: Annotated[
        Optional[Path], Option(help="The alarms that there should be. A miss exits with 1.")
    ] = None,
    junit: Annotated[
        Optional[Path], Option(help="Where --expect writes XML; by default, in the data directory.")
    ] = None,
    as_live: Annotated[bool, Option("--as-live", help="Drop the frames that this machine would.")] = False,
    mcap: Annotated[
        Optional[Path], Option(help="A new bag of the detections and alarms, for Foxglove.")
    ] = None,
    threads: Threads = None,
    rotation_deg: Annotated[
        Optional[str], Option(help="Replaces the profile's clockwise rotation: 0, 90, 180, 270 or auto.")
    ] = None,
) -> None:
    """Run a recording through the detectors and alarms. Prints one JSON line an alarm change."""
    from grid_perception.alarms.pose_monitor import get_site_frame
    from grid_perception.core.yaml_files import load_yaml
    from grid_perception.inspectors.anonymizer import FaceAnonymizer
    from grid_perception.profiles.profile import load_profile
    from grid_perception.replay.expectations import Expectations, RaisedAlarmCollector, compare_alarms
    from grid_perception.replay.inputs import Recording
    from grid_perception.replay.runner import ReplayListener, ReplayRunner
    from grid_perception.site.model import load_site

    class AlarmEventPrinter(ReplayListener):
        def on_alarm_events(self, events: List[Any], replay: ReplayRunner) -> None:
            """Print each event as one JSON line."""
            for event in events:
                print(json.dumps(event.to_summary()), flush=True)

    errors: List[UserError] = []

    def report_error(error: UserError) -> None:
        errors.append(error)
        _print_to_stderr(f"not inspected: {error}")

    if junit and not expect:
        raise UserError("--junit needs --expect")
    settings = _override_models(load_profile(profile), model or [])
    site_model = load_site(site or settings.site)
    expectations = load_yaml(expect, Expectations) if expect else None
    recording = Recording(
        bag,
        settings,
        report_error,
        camera_topic,
        photo_topic,
        pose_topic,
        rotation_deg,
        camera_info_topic,
        get_site_frame(site_model),
    )
    inspectors = _load_inspectors(settings, threads, as_live)
    data_dir = data_dir or Path(tempfile.mkdtemp(prefix="grid_perception_replay_"))
    collector = RaisedAlarmCollector()
    listeners = [AlarmEventPrinter(), collector]
    with ExitStack() as stack:
        if mcap:
            from grid_perception.replay.bag_output import BagOutput
            from grid_perception.sources.bag_writer import BagWriter

            anonymizer = None
            if settings.alarms.pixelate_faces:
                anonymizer = FaceAnonymizer(settings.get_model_settings("safety").model)
            listeners.append(BagOutput(stack.enter_context(BagWriter(mcap)), anonymizer))
        runner = ReplayRunner(recording, settings, site_model, inspectors, data_dir, listeners, as_live)
        runner.run()

    for line in runner.format_summary():
        _print_to_stderr(line)
    _print_to_stderr(f"{len(collector.alarms)} alarms. For the report: grid-perception report {data_dir}")
    passed = not errors and not runner.journal_error
    if expectations:
        comparison = compare_alarms(expectations, collector.alarms, runner.elapsed_s)
        comparison.write_junit(junit or data_dir / "junit.xml", recording.name)
        _print_to_stderr("\n".join(comparison.format_lines()))
        passed = passed and comparison.passed
    raise typer.Exit(0 if passed else 1)


def _override_models(profile: "Profile", assignments: List[str]) -> "Profile":
    """Return `profile` with the bundle directory of each --model TASK=DIR in `assignments`."""
    models = {}
    for assignment in assignments:
        task, _, directory = assignment.partition("=")
        if not directory or task not in profile.detectors:
            raise UserError(
                f"--model {assignment}: expected TASK=DIR, with one of the profile's tasks: "
                f"{', '.join(profile.detectors)}"
            )
        if task in models:
            raise UserError(f"--model is given twice for {task}")
        bundle_directory = str(Path(directory).expanduser())
        models[task] = profile.get_model_settings(task).model_copy(update={"model": bundle_directory})
    return profile.model_copy(update={"models": {**profile.models, **models}})


def _load_inspectors(profile: "Profile", threads: Optional[int], as_live: bool) -> Dict[str, "Inspector"]:
    """Load the inspector of each task in `profile`, with thread counts from --threads and --as-live."""
    from grid_perception.profiles.profile import SLOW_TASKS

    core_count = threads or count_usable_cores()
    inspectors = {}
    for task in profile.detectors:
        model_settings = profile.get_model_settings(task)
        if as_live:  # Without --threads, the profile's thread count applies, as on the robot.
            thread_count = threads or model_settings.threads
        elif task in SLOW_TASKS:
            thread_count = core_count
        else:
            thread_count = max(1, core_count // len(profile.detectors))
        inspectors[task] = model_settings.load_inspector(task, threads=thread_count)
    return inspectors


def _print_to_stderr(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)
