"""Implements `grid-perception evaluate`."""

import json
import sys
from pathlib import Path
from typing import List, Optional

from typer import Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.cli._options import Backend, Model, Task, Threads, count_usable_cores
from grid_perception.inspectors import DEFAULT_BACKEND


def run_evaluate(
    task: Task,
    data: Annotated[List[Path], Option(help="A COCO, VOC or YOLO set; its val split, if it has splits.")],
    model: Model = None,
    output: Annotated[
        Optional[Path], Option(help="A directory for curves, confusions and worst errors.")
    ] = None,
    threads: Threads = None,
    backend: Backend = DEFAULT_BACKEND,
    as_float: Annotated[bool, Option("--float", help="Score the float copy on the CPU, not int8.")] = False,
) -> None:
    """Score a model on labelled photos. Prints one JSON line a set."""
    from grid_perception.profiles.model_settings import InspectorLoader, ModelSettings

    with require_extra("training"):
        from grid_perception.training.data.formats import read_dataset
        from grid_perception.training.evaluation.evaluator import evaluate_dataset
        from grid_perception.training.evaluation.metrics import MIN_EVALUATION_SCORE

        if output:
            from grid_perception.training.evaluation.charts import write_charts

    if as_float:
        backend = "onnxruntime-float"
    load_inspector = InspectorLoader(task, ModelSettings.from_options(model, backend, MIN_EVALUATION_SCORE))
    load_thresholded_inspector = InspectorLoader(task, ModelSettings.from_options(model, backend))
    thread_count = threads or count_usable_cores()
    for path in data:
        dataset = read_dataset(path, "val")
        sys.stderr.writelines(f"{warning}\n" for warning in dataset.warnings)
        evaluation = evaluate_dataset(dataset, load_inspector, thread_count, load_thresholded_inspector)
        print(json.dumps(evaluation.build_summary()), flush=True)
        if output:
            write_charts(evaluation, output / dataset.name.replace("/", "-"))
