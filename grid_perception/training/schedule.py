"""Defines the optimiser choice and the learning rate schedule of a training run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from torch import nn
from torch.optim import SGD, Adam

from grid_perception.training.optimiser import MixedOptimiser, SingleOptimiser

_FINAL_RATE_FACTOR = 0.02  # relative to the peak learning rate


@dataclass(frozen=True)
class Schedule:
    """Selects the optimiser, and configures linear warm-up followed by cosine decay."""

    optimiser: Literal["muon", "sgd", "adam"] = "muon"
    warm_up_fraction: float = 0.03  # of the budget
    initial_rate_factor: float = 0.05  # relative to the peak learning rate
    batch_norm_freeze_fraction: float = 1.0  # of the budget, after which batch norm statistics are frozen

    def compute_rate_factor(self, progress: float) -> float:
        """Return the learning rate relative to its peak, at `progress` (0 to 1) through the budget."""
        if progress < self.warm_up_fraction:
            increase = (1 - self.initial_rate_factor) * progress / self.warm_up_fraction
            return self.initial_rate_factor + increase
        decay_progress = (progress - self.warm_up_fraction) / (1 - self.warm_up_fraction)
        return _FINAL_RATE_FACTOR + (1 - _FINAL_RATE_FACTOR) * (1 + math.cos(math.pi * decay_progress)) / 2

    def create_optimiser(self, model: nn.Module) -> MixedOptimiser | SingleOptimiser:
        """Create the selected optimiser for the parameters of `model`."""
        if self.optimiser == "muon":
            return MixedOptimiser(model)
        if self.optimiser == "adam":
            return SingleOptimiser(Adam(model.parameters()))
        return SingleOptimiser(SGD(model.parameters(), momentum=0.9, weight_decay=5e-5))
