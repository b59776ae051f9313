"""Defines the interface between a recipe and the network of a published paper."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from grid_perception.core.arrays import Floats
from grid_perception.training.data.ground_truth import GroundTruth


@dataclass(frozen=True, eq=False)
class ModelArguments:
    """Holds the network parameters that depend on the dataset and the command line."""

    class_count: int
    side: int  # input side in pixels
    sizes_wh: Floats  # (N, 2) sizes of the training boxes, in input pixels
    width: float = 1.0  # channel multiplier for every layer
    pretrained: bool = False  # load ImageNet weights, which requires width 1


class PaperDetector(nn.Module):
    """Base class of the papers' detectors, which return scores (batch, classes, N) and xyxy (batch, 4, N)."""

    is_ranked = False  # whether the N boxes are sorted by score instead of by cell

    def compute_loss(self, pixels: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the scalar training loss for the NCHW batch `pixels`."""
        raise NotImplementedError


class Architecture(Protocol):
    """Describes a paper's network independently of the dataset."""

    def build_model(self, arguments: ModelArguments) -> PaperDetector:
        """Create the network for `arguments`."""
