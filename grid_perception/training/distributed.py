"""Supports data-parallel training under `torchrun`. In a single process, the collectives are no-ops."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import distributed, nn

Value = TypeVar("Value")


def get_rank() -> int:
    """Return the global rank of this process. Rank 0 reports progress and writes checkpoint and bundle."""
    return int(os.environ.get("RANK", 0))


def get_local_gpu() -> torch.device:
    """Return the CUDA device that `LOCAL_RANK` assigns to this process."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Initialise the process group for the duration of the context, with NCCL on CUDA and Gloo on CPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def broadcast_value(value: Value) -> Value:
    """Return the `value` of rank 0 in every process."""
    objects = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(objects)
    return objects[0]


def average_gradients(model: nn.Module) -> None:
    """Replace each gradient of `model` with its mean over all processes.

    DistributedDataParallel is unsuitable: it hooks only `forward`, and the losses use undecoded outputs.
    """
    if not distributed.is_initialized():
        return
    gradients = []
    for parameter in model.parameters():
        if parameter.requires_grad:
            # A batch without objects leaves some layers without a gradient in this process only.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
    total = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(total)
    means = (total / distributed.get_world_size()).split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, means):
        gradient.copy_(mean.view(gradient.shape))
