"""Implements `grid-perception export`."""

from pathlib import Path
from typing import Optional

from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra


def run_export(
    run: Annotated[Path, Argument(help="The --output of a training run, finished, stopped or still going.")],
    output: Annotated[Optional[Path], Option(help="The directory for the bundle; by default, RUN.")] = None,
) -> None:
    """Write a bundle from a training run's latest checkpoint."""
    with require_extra("training"):
        from grid_perception.training.loop import load_averaged_weights
        from grid_perception.training.tasks import runs
        from grid_perception.training.tasks.detector import write_bundle

    plan = runs.load_config(run).create_plan()
    model = load_averaged_weights(plan.build_model(pretrained=False), runs.get_checkpoint_path(plan, run))
    print(write_bundle(plan, model, output or run).directory)
