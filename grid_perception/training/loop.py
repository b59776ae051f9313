"""Implements the training loop: budget, learning rate schedule, weight averaging and checkpoints."""

from __future__ import annotations

import copy
import itertools
import math
import os
import pickle
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from grid_perception.core.arrays import Pixels
from grid_perception.core.errors import UserError
from grid_perception.training import distributed
from grid_perception.training.optimiser import has_bfloat16
from grid_perception.training.schedule import Schedule

Model = TypeVar("Model", bound=nn.Module)
Targets = TypeVar("Targets")
BatchFactory = Callable[[Generator], tuple[Pixels, Targets]]

_CHECKPOINT_INTERVAL_S = 60
_MAX_GRADIENT_NORM = 10.0
_MAX_LOADER_WORKERS = 12


@dataclass(frozen=True)
class Budget:
    """Limits a training run, including its resumed parts. The first limit reached ends the run."""

    steps: int | None = None
    minutes: float | None = None
    clock: Callable[[], float] = time.monotonic  # pass time.process_time to count CPU minutes

    def compute_progress(self, step_count: int, elapsed_s: float) -> float:
        """Return the fraction of the budget that is used; 1 or more means that it is exhausted."""
        return max(step_count / (self.steps or math.inf), elapsed_s / 60 / (self.minutes or math.inf))


def train_model(
    model: Model,
    make_batch: BatchFactory[Targets],
    compute_loss: Callable[[Model, Tensor, Targets], Tensor],
    budget: Budget,
    checkpoint: Path,
    learning_rate: float = 1e-3,
    device: str = "auto",
    schedule: Schedule | None = None,
    accumulation_count: int = 1,
) -> Model:
    """Train `model` in place until `budget` is exhausted.

    Under `torchrun`, each process samples its own batches, and only rank 0 accesses `checkpoint`.

    Args:
        model: The network to train.
        make_batch: Returns uint8 images of shape (batch, height, width, channels) and their targets.
        compute_loss: Receives the model, the images converted by `to_input_tensor`, and the targets.
        budget: The step and time limits.
        checkpoint: The file to resume from if it exists. It is saved every minute and at the end.
        learning_rate: The peak learning rate.
        device: "auto", "cpu" or "cuda".
        schedule: The optimiser and learning rate schedule; None selects `Schedule()`.
        accumulation_count: The number of batches whose gradients are averaged in one step.

    Returns:
        A copy of `model` on the CPU, with the moving average of its weights.

    Raises:
        UserError: `device` is unavailable, `checkpoint` cannot be loaded, or training diverges.
    """
    torch_device = _select_device(device)
    schedule = schedule or Schedule()
    model.to(torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    state = _TrainingState(model.train(), schedule)
    is_main_process = distributed.get_rank() == 0
    if is_main_process and checkpoint.exists():
        with _open_checkpoint(checkpoint) as saved_state:
            state.load_state_dict(saved_state)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True, quiet=not is_main_process)
    with distributed.join_process_group(torch_device), Progress(*columns, console=console) as progress_bar:
        state.synchronise_processes()
        task_id = progress_bar.add_task("starting", total=1.0)
        start_time_s = budget.clock() - state.elapsed_s
        last_checkpoint_s = state.elapsed_s
        smoothed_loss = 0.0
        batches = iter(_create_data_loader(make_batch, state.step_count, torch_device))
        while (progress := budget.compute_progress(state.step_count, state.elapsed_s)) < 1:
            if progress >= schedule.batch_norm_freeze_fraction and model.training:
                state.synchronise_processes()  # Batch norm statistics differ between the processes.
                model.eval()  # In this package's networks, eval mode affects only batch norm.
            model.zero_grad()
            loss = torch.zeros((), device=torch_device)
            for pixels, targets in itertools.islice(batches, accumulation_count):
                with torch.autocast(torch_device.type, torch.bfloat16, enabled=has_bfloat16(torch_device)):
                    batch_loss = compute_loss(model, to_input_tensor(pixels, torch_device), targets)
                (batch_loss / accumulation_count).backward()  # type: ignore[no-untyped-call]
                loss += batch_loss.detach() / accumulation_count
            loss_value = state.update_weights(loss, learning_rate * schedule.compute_rate_factor(progress))
            # All processes use the clock of rank 0, so that they agree on learning rate and final step.
            state.elapsed_s = distributed.broadcast_value(budget.clock() - start_time_s)
            smoothed_loss += (loss_value - smoothed_loss) * (0.02 if smoothed_loss else 1)
            status = f"step {state.step_count}, loss {smoothed_loss:.3f}"
            completed = budget.compute_progress(state.step_count, state.elapsed_s)
            progress_bar.update(task_id, completed=completed, description=status)
            if is_main_process and state.elapsed_s - last_checkpoint_s > _CHECKPOINT_INTERVAL_S:
                state.save_checkpoint(checkpoint)
                last_checkpoint_s = state.elapsed_s
                console.print(f"{progress:.0%}: {status}", highlight=False)
    if is_main_process:
        state.save_checkpoint(checkpoint)
    averaged_model: Model = state.averaged_model.cpu()  # type: ignore[assignment]
    return averaged_model


def load_averaged_weights(model: Model, checkpoint: Path) -> Model:
    """Load the averaged weights from `checkpoint` into `model`, and return it in eval mode.

    Raises:
        UserError: `checkpoint` is missing, corrupt, or belongs to another network.
    """
    if not checkpoint.exists():
        raise UserError(
            f"the run has no checkpoint for its current labels and recipe: {checkpoint} does not exist; "
            f"training saves one every {_CHECKPOINT_INTERVAL_S} s"
        )
    with _open_checkpoint(checkpoint) as saved_state:
        _, averaged_weights, *_ = saved_state["parts"]
        model.load_state_dict(averaged_weights)
    return model.eval()


def to_input_tensor(pixels: Pixels | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """Convert a uint8 NHWC batch to the float NCHW tensor, from 0 to 255, that every network takes."""
    return torch.as_tensor(pixels).to(device, non_blocking=True).permute(0, 3, 1, 2).float()


class _TrainingState:
    """Holds the contents of a checkpoint: model, weight average, optimiser state and progress."""

    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self.model = model
        self.averaged_model = copy.deepcopy(model).eval()
        self.optimiser = schedule.create_optimiser(model)
        self.step_count = 0
        self.elapsed_s = 0.0
        self._stateful_parts: list[Any] = [model, self.averaged_model, *self.optimiser.torch_optimisers]
        self._averaged_tensors = _list_float_tensors(self.averaged_model)
        self._current_tensors = _list_float_tensors(model)

    def update_weights(self, loss: Tensor, learning_rate: float) -> float:
        """Run one optimiser step on the current gradients, update the average, and return `loss`."""
        distributed.average_gradients(self.model)
        gradient_norm = nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT_NORM)
        # One transfer for both values, so that the host synchronises with the GPU once per step.
        norm_value, loss_value = torch.stack([gradient_norm, loss]).tolist()
        if not math.isfinite(norm_value):
            raise UserError(f"training diverged at step {self.step_count}: the gradient is not finite")
        self.optimiser.step(learning_rate)
        self.step_count += 1
        # The average spans about the last 5% of the steps, whatever the length of the run.
        torch._foreach_lerp_(self._averaged_tensors, self._current_tensors, min(1.0, 20 / self.step_count))
        return float(loss_value)

    def to_state_dict(self) -> dict[str, Any]:
        """Return the state in the checkpoint format."""
        parts = [part.state_dict() for part in self._stateful_parts]
        return {"parts": parts, "steps": self.step_count, "seconds": self.elapsed_s}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state from the result of `to_state_dict`."""
        for part, part_state in zip(self._stateful_parts, state_dict["parts"]):
            part.load_state_dict(part_state)
        self.step_count = state_dict["steps"]
        self.elapsed_s = state_dict["seconds"]

    def synchronise_processes(self) -> None:
        """Replace the state of every process with that of rank 0."""
        self.load_state_dict(distributed.broadcast_value(self.to_state_dict()))

    def save_checkpoint(self, path: Path) -> None:
        """Write the state to `path` atomically."""
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".part")
        torch.save(self.to_state_dict(), temporary_path)
        temporary_path.replace(path)


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


@contextmanager
def _open_checkpoint(checkpoint: Path) -> Iterator[dict[str, Any]]:
    """Yield the contents of `checkpoint`, and convert errors in loading or applying them to UserError."""
    try:
        yield torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (RuntimeError, ValueError, KeyError, EOFError, OSError, pickle.UnpicklingError) as error:
        # The UnpicklingError of torch advises disabling `weights_only`, which would execute the file.
        detail = type(error).__name__ if isinstance(error, pickle.UnpicklingError) else repr(error)
        raise UserError(
            f"cannot resume from {checkpoint}: the checkpoint is corrupt or does not match the network: "
            f"{textwrap.shorten(detail, 240)}"
        ) from error


def _create_data_loader(
    make_batch: BatchFactory[Any], first_step: int, device: torch.device
) -> DataLoader[Any]:
    worker_count = _count_loader_workers(device)
    return DataLoader(
        _BatchDataset(make_batch, first_step),
        batch_size=None,
        num_workers=worker_count,
        collate_fn=_collate_batch,
        pin_memory=device.type == "cuda",
        # Batch factories are closures, which cannot be pickled for the other start methods.
        multiprocessing_context="fork" if worker_count else None,
    )


def _count_loader_workers(device: torch.device) -> int:
    """Return the number of loader processes per GPU, or 0 on a CPU, where training uses every core."""
    if device.type != "cuda":
        return 0
    cores_per_gpu = len(os.sched_getaffinity(0)) // torch.cuda.device_count()
    return max(0, min(_MAX_LOADER_WORKERS, cores_per_gpu - 1))


class _BatchDataset(IterableDataset[Any]):
    """Yields batches from `make_batch` indefinitely, with a separate random stream per worker and rank."""

    def __init__(self, make_batch: BatchFactory[Any], first_step: int) -> None:
        self._make_batch = make_batch
        self._first_step = first_step

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        # The seed includes the step, so that a resumed run does not repeat its first batches.
        rng = np.random.default_rng([self._first_step, worker.id if worker else 0, distributed.get_rank()])
        while True:
            yield self._make_batch(rng)


def _collate_batch(batch: Any) -> tuple[Tensor, Any]:
    """Wrap the pixels in a tensor, which a worker transfers through shared memory instead of a pipe."""
    pixels, targets = batch
    return torch.from_numpy(pixels), targets


def _select_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise UserError(f"unknown device {name!r}; choose from auto, cpu, cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("device cuda is unavailable: torch detects no GPU")
    if name != "cpu" and torch.cuda.is_available():
        return distributed.get_local_gpu()
    return torch.device("cpu")
