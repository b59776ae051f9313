"""Compare each paper's method with its baseline and the default recipe, for docs/methods.md.

python -m benchmarks.methods DATA [PAPER...]

With a GPU, all runs train concurrently at the papers' widths. Otherwise narrower networks train in turn.
An interrupted run resumes from its checkpoint, and finished runs are cached.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Iterator

import cv2
import numpy as np
import torch

from benchmarks import tables
from benchmarks.strand_dataset import render_strand_dataset
from benchmarks.switch_dataset import render_switch_dataset
from grid_perception.core.cache import get_cache_directory
from grid_perception.core.frame import Frame
from grid_perception.core.heap import configure_heap_retention
from grid_perception.inference.bundle import Bundle
from grid_perception.inspectors.base import Inspector
from grid_perception.sources.photos import read_photo
from grid_perception.training.data.formats import read_dataset
from grid_perception.training.evaluation.bootstrap import bootstrap_map50, compute_confidence_interval
from grid_perception.training.evaluation.metrics import MIN_EVALUATION_SCORE, evaluate_detections
from grid_perception.training.loop import Budget
from grid_perception.training.tasks.detector import TrainingPlan, train_detector, write_bundle
from grid_perception.training.tasks.runs import TrainingConfig, get_checkpoint_path

CACHE_DIRECTORY = get_cache_directory("methods")
MIN_COMPARABLE_MAP50 = 0.5
SWITCH_DATASET = "rendered switches"
STRAND_DATASET = "rendered strands"
_TIMED_PHOTO_COUNT = 25


@dataclass(frozen=True)
class Experiment:
    """The task, dataset and scaling options of one paper. Its method and baseline are scaled alike."""

    task: str
    dataset_name: str
    gpu_scaling: dict[str, Any]
    cpu_scaling: dict[str, Any]


EXPERIMENTS = {
    "ssd_cbam": Experiment("switch", SWITCH_DATASET, {}, {"width": 0.25, "side": 128, "batch": 16}),
    "lite_ssd": Experiment("component", "insulators", {}, {"width": 0.25, "side": 160, "batch": 16}),
    "rcf_faster_rcnn": Experiment(
        "strand",
        STRAND_DATASET,
        {"crop": 256, "batch": 8},
        {"width": 0.125, "side": 160, "crop": 128, "batch": 8},
    ),
    "mspf_dn": Experiment("component", "insulators", {}, {"side": 192, "batch": 8}),
    "yolov5_bifpn": Experiment(
        "safety", "helmets", {"crop": 320}, {"width": 0.5, "side": 384, "crop": 192, "batch": 16}
    ),
}


@dataclass(frozen=True)
class RunResult:
    """The evaluation of one training run. The field names are the keys of the cached JSON."""

    recipe: str
    steps: int
    map50: float
    resampled: list[float]  # the mAP50 of each bootstrap sample
    megabytes: float  # the size of the int8 model

    def format_cells(self, latency_text: str) -> list[str]:
        """Return the table cells for the recipe, steps, mAP50, latency and model size."""
        low, high = compute_confidence_interval(np.array(self.resampled))
        return [
            f"`{self.recipe}`",
            f"{self.steps:,}",
            f"{self.map50:.3f} ({low:.2f} to {high:.2f})",
            latency_text,
            f"{self.megabytes:.1f}",
        ]


def format_difference(candidate: RunResult, reference: RunResult) -> str:
    """Return the mAP50 gain of `candidate` over `reference`, its paired bootstrap interval and a verdict."""
    low, high = compute_confidence_interval(np.subtract(candidate.resampled, reference.resampled))
    if max(candidate.map50, reference.map50) < MIN_COMPARABLE_MAP50:
        verdict = "both undertrained"
    elif low > 0:
        verdict = "gain"
    elif high < 0:
        verdict = "no gain"
    else:
        verdict = "inconclusive"
    return f"{candidate.map50 - reference.map50:+.3f} ({low:+.2f} to {high:+.2f}): {verdict}"


@dataclass(frozen=True)
class TrainingRun:
    """One time-limited training run, whose checkpoint, bundle and result are cached."""

    paper: str
    config: TrainingConfig
    minutes: float  # wall time on a GPU, and otherwise CPU time
    use_gpu: bool

    def get_output_directory(self, plan: TrainingPlan) -> Path:
        """Return the cache directory of this run."""
        # Papers share a CPU run. A GPU run is specific to its paper, whose other runs affect its speed.
        cache_key = plan.recipe, self.config.data, self.minutes, self.paper if self.use_gpu else None
        return (
            CACHE_DIRECTORY
            / f"{plan.recipe.name}-{hashlib.sha256(repr(cache_key).encode()).hexdigest()[:12]}"
        )

    def train_model(self, plan: TrainingPlan) -> torch.nn.Module:
        """Train for the remainder of the time budget, resuming from the checkpoint if there is one."""
        budget = Budget(minutes=self.minutes, clock=time.monotonic if self.use_gpu else time.process_time)
        checkpoint_path = get_checkpoint_path(plan, self.get_output_directory(plan))
        return train_detector(plan, budget, checkpoint_path, "cuda" if self.use_gpu else "cpu")

    def train_and_evaluate(self) -> RunResult:
        """Return the result on the val split, training and evaluating the model unless it is cached."""
        plan = self.config.create_plan()
        directory = self.get_output_directory(plan)
        result_path = directory / "outcome.json"
        if not result_path.exists():
            print(f"Training {plan.recipe.name} on {plan.datasets[0].name} into {directory}", file=sys.stderr)
            bundle = write_bundle(plan, self.train_model(plan), directory)
            step_count = torch.load(get_checkpoint_path(plan, directory), "cpu", weights_only=True)["steps"]
            result_path.write_text(
                json.dumps(asdict(evaluate_bundle(bundle, self.config.data[0], step_count)))
            )
        return RunResult(**json.loads(result_path.read_text()))


def prepare_dataset(name: str, data_directory: Path, minutes: float) -> Path:
    """Return the directory of a dataset. A synthetic one is rendered in proportion to `minutes`."""
    if name == SWITCH_DATASET:
        return render_switch_dataset(max(30, round(30 * minutes)))
    if name == STRAND_DATASET:
        return render_strand_dataset(data_directory, max(30, round(150 * minutes)))
    return data_directory / name


def create_runs(paper: str, data_directory: Path, minutes: float, use_gpu: bool) -> list[TrainingRun]:
    """Return the runs of the paper's method, its baseline and the default recipe, in that order."""
    experiment = EXPERIMENTS[paper]
    dataset_path = prepare_dataset(experiment.dataset_name, data_directory, minutes).resolve()
    scaling = experiment.gpu_scaling if use_gpu else experiment.cpu_scaling
    default = TrainingConfig(task=experiment.task, data=[dataset_path])
    method = default.model_copy(update={"recipe": paper, "muon": not use_gpu, "scaling": scaling})
    baseline = method.model_copy(update={"baseline": True})
    return [TrainingRun(paper, config, minutes, use_gpu) for config in (method, baseline, default)]


def train_runs_concurrently(run_groups: list[list[TrainingRun]]) -> None:
    """Train all runs at once. The runs of a group share one core, so that they load data equally fast."""
    cores = sorted(os.sched_getaffinity(0))
    jobs = [(run, cores[index % len(cores)]) for index, runs in enumerate(run_groups) for run in runs]
    with multiprocessing.get_context("spawn").Pool(len(jobs)) as pool:
        pool.starmap(train_run_on_core, jobs, chunksize=1)


def train_run_on_core(run: TrainingRun, core_id: int) -> None:
    """Pin the calling process to `core_id`, and train `run`."""
    os.sched_setaffinity(0, [core_id])
    configure_single_thread()
    run.train_model(run.config.create_plan())


def evaluate_bundle(bundle: Bundle, dataset_path: Path, step_count: int) -> RunResult:
    """Evaluate only the bundle's detector on the val split, without angle regression or extra passes."""
    photos = read_dataset(dataset_path, "val").photos
    inspector = Inspector(bundle, "onnxruntime", 1, MIN_EVALUATION_SCORE)
    detections = [inspector.inspect(read_photo(photo.path)) for photo in photos]
    results_by_class = evaluate_detections(photos, detections, bundle.manifest.classes)
    results = [result for result in results_by_class.values() if result.instance_count]
    return RunResult(
        recipe=bundle.manifest.recipe,
        steps=step_count,
        map50=statistics.mean(result.ap50 for result in results),
        resampled=bootstrap_map50(results).tolist(),
        megabytes=len(bundle.read_file(bundle.get_network_spec("detector").int8)) / 1e6,
    )


def measure_latencies(runs: list[TrainingRun]) -> list[str]:
    """Return each run's median CPU milliseconds per 1080p frame, as text.

    The measurements are interleaved, so that drift in the machine's speed affects all runs equally.
    """
    bundles = [Bundle.from_directory(run.get_output_directory(run.config.create_plan())) for run in runs]
    inspectors = [Inspector(bundle, "onnxruntime") for bundle in bundles]
    timings: list[list[float]] = [[] for _ in runs]
    for photo in read_dataset(runs[0].config.data[0], "val").photos[:_TIMED_PHOTO_COUNT]:
        pixels = cv2.resize(read_photo(photo.path).pixels, (1920, 1080))
        for inspector, durations_s in zip(inspectors, timings):
            frame = Frame(pixels)
            start_s = time.process_time()
            inspector.inspect(frame)
            durations_s.append(time.process_time() - start_s)
    texts = []
    for inspector, durations_s in zip(inspectors, timings):
        suffix = "" if inspector.backend.endswith("int8") else " (float)"
        texts.append(f"{1e3 * statistics.median(durations_s):.1f}{suffix}")
    return texts


def generate_table_rows(runs: list[TrainingRun]) -> Iterator[list[str]]:
    """Yield one table row for each of the three runs that `create_runs` returns."""
    results = [run.train_and_evaluate() for run in runs]
    method, baseline, default = results
    cells = [result.format_cells(latency) for result, latency in zip(results, measure_latencies(runs))]
    paper, config = runs[0].paper, runs[0].config
    options = ["--recipe", paper]
    if config.muon:
        options.append("--muon")
    options += [f"--{name} {value}" for name, value in config.scaling.items()]
    yield [EXPERIMENTS[paper].dataset_name, *cells[0], f"`{' '.join(options)}`", ""]
    yield ["", *cells[1], "The same, with `--baseline`", format_difference(method, baseline)]
    yield ["", *cells[2], "None", format_difference(method, default)]


def configure_single_thread() -> None:
    """Limit OpenMP, PyTorch and OpenCV to one thread, and configure the allocator as the CLI does."""
    configure_heap_retention()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def main() -> None:
    """Train and evaluate the papers named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds the sets")
    parser.add_argument("papers", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default, all")
    parser.add_argument("--minutes", type=float, default=20, help="for each run")
    options = parser.parse_args()
    unknown_papers = [paper for paper in options.papers if paper not in EXPERIMENTS]
    if unknown_papers:
        parser.error(f"unknown paper: {', '.join(unknown_papers)}")
    configure_single_thread()
    use_gpu = torch.cuda.is_available()
    run_groups = [
        create_runs(paper, options.data, options.minutes, use_gpu) for paper in options.papers or EXPERIMENTS
    ]
    if use_gpu:
        train_runs_concurrently(run_groups)
    rows = [row for runs in run_groups for row in generate_table_rows(runs)]
    tables.print_header(
        "Dataset",
        "Recipe",
        "Steps",
        "mAP50 (95%)",
        "ms",
        "MB",
        "Options of `train`",
        "The method's gain (95%)",
    )
    for row in rows:
        tables.print_row(*row)


if __name__ == "__main__":
    main()
