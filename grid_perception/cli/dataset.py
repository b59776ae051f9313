"""The `grid-perception dataset` command."""

import sys
from pathlib import Path
from typing import List

import typer
from typer import Argument, Option
from typing_extensions import Annotated

app = typer.Typer(help="Turn reviewed alarms and detections into labelled datasets.", no_args_is_help=True)


@app.command("export", help="Write reviewed images for `train --from`, or detections as pre-labels for CVAT.")
def run_dataset_export(
    inputs: Annotated[List[Path], Argument(help="Data directories; or files with the output of `detect`.")],
    format_name: Annotated[str, Option("--format", help="coco, yolo or voc.")] = "coco",
    output: Annotated[Path, Option(help="A new or empty directory for the dataset.")] = Path("dataset"),
) -> None:
    """Export `inputs` to `output`, and print the counts and the directory."""
    from grid_perception.datasets.export import export_dataset

    image_count, label_count, negative_count = export_dataset(inputs, format_name, output)
    print(f"images: {image_count}, labels: {label_count}, hard negatives: {negative_count}", file=sys.stderr)
    print(output)
