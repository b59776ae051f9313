"""The `grid-perception commission` command."""

import sys
from pathlib import Path
from typing import Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.core.errors import UserError


def run_commission(
    path: Annotated[Path, Argument(help="A bag or video of a normal patrol, or one photo of each station.")],
    output: Annotated[Path, Option(help="The new site file. Its images go in a directory beside it.")] = Path(
        "site.yaml"
    ),
    profile: Annotated[str, Option(help="Gives the topics, the models and the tolerance.")] = "patrol_robot",
    camera_topic: Annotated[Optional[str], Option(help="Needed when the bag has several cameras.")] = None,
    pose_topic: Annotated[Optional[str], Option(help="Needed when the bag has several.")] = None,
) -> None:
    """Draft a site file, with a labelled image of each station or view for a person to confirm."""
    from grid_perception.profiles.profile import load_profile
    from grid_perception.replay.commissioning import draft_site
    from grid_perception.replay.inputs import Recording

    errors: list[UserError] = []
    settings = load_profile(profile)
    recording = Recording(
        path, settings, errors.append, camera_topic, pose_topic=pose_topic, site_frame_id="map"
    )
    inspector = settings.get_model_settings("switch").load_inspector("switch")
    messages = draft_site(recording, settings, inspector, output)
    for error in errors:
        print(f"not read: {error}", file=sys.stderr)
    for message in messages:
        print(message, file=sys.stderr)
    print(output)
    raise typer.Exit(1 if errors else 0)
