"""Implements `grid-perception train` and its subcommands."""

import math
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, TypeVar

from typer import Argument, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.core.errors import UserError
from grid_perception.inspectors import TASKS

Value = TypeVar("Value")

_DEFAULT_MINUTES = 30
_PAPERS = "ssd_cbam, lite_ssd, rcf_faster_rcnn, mspf_dn, yolov5_bifpn"


def run_train(
    data: Annotated[List[Path], Option(help="A COCO, VOC or YOLO set. Repeat it for several.")],
    output: Annotated[Path, Option(help="The directory for the bundle.")],
    base_model: Annotated[
        Optional[str],
        Option("--from", help="Fine-tune a task's shipped model, or the bundle in a directory."),
    ] = None,
    task: Annotated[Optional[str], Option(help="By default, the task that most labels belong to.")] = None,
    recipe: Annotated[str, Option(help=f"default, tiny, line, or a paper's: {_PAPERS}.")] = "default",
    baseline: Annotated[bool, Option("--baseline", help="Without the paper's improvement.")] = False,
    muon: Annotated[
        bool, Option("--muon", help="Our optimiser in place of the paper's, for short runs.")
    ] = False,
    width: Annotated[Optional[float], Option(min=0.01, max=4, help="Scales the network's channels.")] = None,
    side: Annotated[
        Optional[int], Option(min=64, max=4096, help="The long side of a frame at inference.")
    ] = None,
    crop: Annotated[Optional[int], Option(min=64, max=4096, help="The side of the training crops.")] = None,
    batch: Annotated[Optional[int], Option(min=2, help="Crops a step, in each process.")] = None,
    learning_rate: Annotated[
        Optional[float], Option(min=1e-7, max=1, help="The peak learning rate; by default, the recipe's.")
    ] = None,
    classes: Annotated[str, Option(help="A,B: only these. By default, all but other tasks' classes.")] = "",
    negatives: Annotated[
        Optional[List[Path]], Option(help="A set or a directory of photos that shows none of the classes.")
    ] = None,
    absent: Annotated[
        Optional[List[str]], Option(help="A,B=SET: that set does not label A or B because it shows none.")
    ] = None,
    weight: Annotated[
        Optional[List[str]], Option(help="0.4=SET: scales that set's share of the crops.")
    ] = None,
    zoom: Annotated[
        Optional[List[str]], Option(help="0.5=SET: scales that set's photos; under 1 for close-ups.")
    ] = None,
    replace_sky: Annotated[
        Optional[List[str]],
        Option(help="BACKGROUNDS=SET: fills white sky in some of that set's crops with these photos."),
    ] = None,
    steps: Annotated[Optional[int], Option(min=1, help="The budget in steps.")] = None,
    minutes: Annotated[
        Optional[float], Option(min=0.01, help=f"The budget in minutes; {_DEFAULT_MINUTES} without --steps.")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    resume: Annotated[bool, Option("--resume/--restart", help="Resume from this run's checkpoint.")] = True,
) -> None:
    """Train a detector, and write a bundle that `detect --model` and the nodes run."""
    with require_extra("training"):
        from grid_perception.training import distributed
        from grid_perception.training.loop import Budget
        from grid_perception.training.tasks import runs
        from grid_perception.training.tasks.dataset_report import format_dataset_report
        from grid_perception.training.tasks.detector import train_detector, write_bundle

    if base_model is not None and base_model not in TASKS:
        base_model = str(Path(base_model).resolve())
    config = runs.TrainingConfig(
        task=task,
        recipe=recipe,
        classes=_parse_class_names(classes),
        data=[path.resolve() for path in data],
        negatives=[path.resolve() for path in negatives or []],
        absent=_parse_dataset_values(absent, _parse_class_names, "--absent takes CLASS,CLASS=SET"),
        weights=_parse_dataset_values(
            weight, _parse_positive_float, "--weight takes NUMBER=SET, with a number above 0"
        ),
        zooms=_parse_dataset_values(
            zoom, _parse_positive_float, "--zoom takes NUMBER=SET, with a number above 0"
        ),
        sky_backgrounds=_parse_dataset_values(
            replace_sky, lambda text: Path(text).resolve(), "--replace-sky takes BACKGROUNDS=SET"
        ),
        base_model=base_model,
        baseline=baseline,
        muon=muon,
        scaling={"width": width, "side": side, "crop": crop, "batch": batch, "learning_rate": learning_rate},
    )
    plan = config.create_plan()
    if plan.base_bundle and plan.base_bundle.bundle.directory.resolve() == output.resolve():
        raise UserError("--output would overwrite the bundle that --from names; choose another directory")
    checkpoint = runs.get_checkpoint_path(plan, output)
    if not steps and not minutes:
        minutes = _DEFAULT_MINUTES
    budget = Budget(steps, minutes)
    if distributed.get_rank() != 0:
        train_detector(plan, budget, checkpoint, device)
        return

    sys.stderr.writelines(f"{line}\n" for line in format_dataset_report(plan, config.data))
    output.mkdir(parents=True, exist_ok=True)  # An unwritable path must fail before training, not after it.
    runs.save_config(config, output)
    if not resume:
        checkpoint.unlink(missing_ok=True)
    if checkpoint.exists():
        print(f"Resuming from {checkpoint}", file=sys.stderr)
    model = train_detector(plan, budget, checkpoint, device)
    bundle = write_bundle(plan, model, output)
    sys.stderr.writelines(f"{name}: {value}\n" for name, value in bundle.manifest.figures.items())
    print(output)


def run_train_strand(
    output: Annotated[Path, Argument(help="The directory for the bundle.")],
    photos: Annotated[List[Path], Option(help="A COCO file of photos that show no strand defect.")],
    skip: Annotated[Optional[List[Path]], Option(help="A listed photo that may show a defect.")] = None,
    attention_steps: Annotated[int, Option(min=1, help="Training steps of the attention network.")] = 14_000,
    detector_steps: Annotated[int, Option(min=4, help="Training steps of the detector.")] = 28_000,
) -> None:
    """Train both strand networks on synthetic conductors, with hard negative mining. Resumes by default."""
    with require_extra("training"):
        from grid_perception.training.tasks.strand import train_strand_bundle

    train_strand_bundle(output, photos, skip, attention_steps, detector_steps)


def run_train_switch_reader(
    bundle: Annotated[Path, Argument(help="The output of `train --task switch`.")],
    backgrounds: Annotated[Optional[List[Path]], Option(help="A COCO file of background photos.")] = None,
    count: Annotated[int, Option(min=1, help="Close-ups to render.")] = 60_000,
    steps: Annotated[int, Option(min=1, help="Training steps.")] = 17_000,
) -> None:
    """Train the switch angle regressor on synthetic close-ups, and add it to a bundle. Resumes by default."""
    with require_extra("training"):
        from grid_perception.training.tasks.switch_regressor import train_angle_regressor

    train_angle_regressor(bundle, backgrounds or [], count, steps)


def run_train_close_up(
    output: Annotated[Path, Argument(help="The directory for the bundle.")],
    base_model: Annotated[str, Option("--from", help="component, strand, or such a bundle's directory.")],
    network: Annotated[Path, Option(help="A bundle whose detector was trained on close-ups of defects.")],
    data: Annotated[List[Path], Option(help="A set that labels the defects or shows none, for calibration.")],
) -> None:
    """Add a whole-image network for close-ups of defects to a bundle, and calibrate its scores."""
    with require_extra("training"):
        from grid_perception.training.tasks.close_up import add_close_up_network

    add_close_up_network(base_model, network, data, output)
    print(output)


_SUBCOMMANDS: Dict[str, Callable[..., None]] = {
    "strand": run_train_strand,
    "close-up": run_train_close_up,
    "switch-reader": run_train_switch_reader,
}


class _TrainCommand(TyperCommand):
    """Dispatches to a subcommand if the first argument names one, and otherwise runs `run_train`.

    A Typer group is unsuitable, because it would require --data and --output for the subcommands too.
    """

    def make_context(
        self, info_name: Optional[str], args: List[str], parent: Any = None, **extra: Any
    ) -> Any:
        """Parse `args`, and return the context of the command that they select."""
        if not args or args[0] not in _SUBCOMMANDS:
            return super().make_context(info_name, args, parent, **extra)
        name, *subcommand_args = args
        subcommand_app = Typer(add_completion=False)
        subcommand_app.command(name)(_SUBCOMMANDS[name])
        subcommand = get_command(subcommand_app)
        return subcommand.make_context(f"{info_name} {name}", subcommand_args, parent, **extra)


COMMAND_OPTIONS = {
    "cls": _TrainCommand,
    "epilog": "Subcommands: `train strand` trains the strip networks, `train close-up` adds a "
    "whole-image network, and `train switch-reader` trains the switch angle regressor. "
    "Each has its own --help.",
}


def _parse_class_names(text: str) -> List[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_positive_float(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(f"expected a finite number above 0, got {text!r}")
    return value


def _parse_dataset_values(
    assignments: Optional[List[str]], parse_value: Callable[[str], Value], usage: str
) -> Dict[Path, Value]:
    """Parse VALUE=PATH `assignments` into values by resolved path, or raise UserError with `usage`."""
    values_by_path = {}
    for assignment in assignments or []:
        try:
            value, path = assignment.split("=", 1)
            values_by_path[Path(path).resolve()] = parse_value(value)
        except ValueError as error:
            raise UserError(f"{usage}; got {assignment!r}") from error
    return values_by_path
