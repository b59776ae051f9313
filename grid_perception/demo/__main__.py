"""The demo's entry point: `python -m grid_perception.demo [PHOTOS | VIDEO | BAG]`."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from pathlib import Path
from typing import ContextManager

from grid_perception.core.errors import UserError
from grid_perception.demo.inputs import PHOTO_TOPIC, DemoInput, open_rendered_input, open_user_input
from grid_perception.demo.subscriber import DemoSubscriber
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.deployment.process_plan import plan_processes
from grid_perception.deployment.supervisor import Supervisor
from grid_perception.nodes.player import Player
from grid_perception.nodes.process import spin_background_node
from grid_perception.profiles.profile import load_profile
from grid_perception.reports.patrol import write_report
from grid_perception.sources import list_inputs

# Playback waits for the slowest detector, which must not trigger the camera timeout of the others.
_PARAMETERS_YAML = "/**:\n  ros__parameters:\n    camera_timeout_s: 86400.0\n"


class Demo:
    """Plays inputs through the nodes, and writes the journal, logs and images to `output_directory`."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.journal_directory = output_directory / "journal"
        self.image_directory = output_directory / "pictures"
        self.errors: list[UserError] = []
        self._parameters_path = output_directory / "parameters.yaml"
        output_directory.mkdir(parents=True)
        self._parameters_path.write_text(_PARAMETERS_YAML)

    def record_error(self, error: UserError) -> None:
        """Print and store the error of an input that could not be inspected."""
        print(f"  not inspected: {error}", file=sys.stderr)
        self.errors.append(error)

    def play_rendered_scenes(self) -> None:
        """Render and play a substation patrol and a line flight, each with one fault."""
        from grid_perception.synthetic.conductor import render_flight_frames
        from grid_perception.synthetic.switch import render_patrol_frames

        print("A rendered patrol: a panel of switches, one of them half thrown")
        patrol = open_rendered_input(
            self.output_directory / "patrol", render_patrol_frames, self.record_error
        )
        self.play_input("patrol_robot", patrol)
        print("A rendered flight: insulators, and a conductor with a broken strand")
        flight = open_rendered_input(
            self.output_directory / "flight", render_flight_frames, self.record_error
        )
        self.play_input("xavier_drone", flight)

    def play_input(self, profile_name: str, input_context: ContextManager[DemoInput]) -> None:
        """Start the nodes of a profile, play one input through them, and print a summary.

        Raises:
            UserError: The nodes did not start, or the input has no readable image.
        """
        tasks = load_profile(profile_name).detectors
        with contextlib.ExitStack() as stack:
            stack.enter_context(isolate_dds_domain())
            log_file = stack.enter_context((self.output_directory / "nodes.log").open("ab"))
            demo_input = stack.enter_context(input_context)
            processes = plan_processes(profile_name, self._build_launch_arguments())
            stack.enter_context(Supervisor(processes, log_file))
            node = stack.enter_context(spin_background_node("demo"))
            player = Player(node, demo_input.topic_types)
            subscriber = DemoSubscriber(node, tasks, demo_input, self.image_directory, self.record_error)
            player.wait_for_nodes(tasks)
            player.play_messages(demo_input.messages, subscriber.collect_results)
            subscriber.wait_for_last_alarms()
        if not subscriber.frame_count:
            raise UserError("no image could be inspected")
        class_counts = subscriber.count_objects_by_class().most_common()
        summary = ", ".join(f"{count} {class_name}" for class_name, count in class_counts) or "nothing"
        print(f"  Frames: {subscriber.frame_count}. Alarms: {subscriber.alarm_count}. Found: {summary}.\n")

    def _build_launch_arguments(self) -> dict[str, str]:
        return {
            "photo_topic": PHOTO_TOPIC,
            "data_dir": str(self.journal_directory),
            "params_file": str(self._parameters_path),
            "use_sim_time": "true",
        }


def main(arguments: list[str]) -> int:
    """Play the paths in `arguments`, or else the rendered scenes. Return 1 if any input failed, else 0."""
    input_paths = [Path(argument).expanduser() for argument in arguments]
    for path in input_paths:
        list_inputs(path)  # Raises for an invalid path before any node starts.
    demo = Demo(Path("demo-output", time.strftime("%Y-%m-%d_%H%M%S")))
    for path in input_paths:
        print(f"{path}, through all four detectors")
        demo.play_input("replay", open_user_input(path, demo.record_error))
    if not input_paths:
        demo.play_rendered_scenes()
    print(f"Annotated images: {demo.image_directory}")
    print(f"Report: {write_report(demo.journal_directory, demo.output_directory)[0]}")
    command = ["scripts/with-env", "grid-perception", "console", str(demo.journal_directory)]
    print(f"Open it in the console: {shlex.join(command)}")
    return 1 if demo.errors else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
