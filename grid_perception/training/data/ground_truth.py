"""Packs the labels of a batch into padded tensors for vectorised losses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grid_perception.core.arrays import Floats
from grid_perception.training.data.crops import Crop

_PADDING_XYXY = (-1e4, -1e4, 1 - 1e4, 1 - 1e4)  # overlaps no other box, so the losses need no padding mask


class GroundTruth(NamedTuple):
    """Holds the labels of a batch, padded to the same number of boxes (at least one) per image."""

    object_counts: list[int]  # per image, excluding padding
    xyxy: Tensor  # (batch, objects, 4)
    class_ids: Tensor  # (batch, objects)
    ignored_xyxy: Tensor  # (batch, regions, 4)
    is_class_labelled: Tensor  # (batch, classes): whether the image's dataset labels the class
    is_detection: Tensor  # (batch, objects): whether the box is a confirmed detection

    @classmethod
    def from_crops(cls, crops: list[Crop]) -> GroundTruth:
        """Collate the labels of `crops` into CPU tensors."""
        object_counts = [len(crop.xyxy) for crop in crops]
        xyxy = _pad_boxes([crop.xyxy for crop in crops])
        class_ids = np.zeros(xyxy.shape[:2], np.int64)
        is_detection = np.zeros(xyxy.shape[:2], bool)
        for index, crop in enumerate(crops):
            class_ids[index, : object_counts[index]] = crop.class_ids
            if crop.is_detection is not None:
                is_detection[index, : object_counts[index]] = crop.is_detection
        return cls(
            object_counts,
            torch.from_numpy(xyxy),
            torch.from_numpy(class_ids),
            torch.from_numpy(_pad_boxes([crop.ignored_xyxy for crop in crops])),
            torch.from_numpy(np.stack([crop.is_class_labelled for crop in crops])),
            torch.from_numpy(is_detection),
        )

    def to(self, device: torch.device) -> GroundTruth:
        """Return a copy with every tensor on `device`."""
        return GroundTruth(self.object_counts, *(tensor.to(device, non_blocking=True) for tensor in self[1:]))

    def ignore_detections(self) -> GroundTruth:
        """Return a copy in which each confirmed detection is an ignore region, and padding in `xyxy`."""
        padding, is_detection = self.xyxy.new_tensor(_PADDING_XYXY), self.is_detection[..., None]
        ignored_xyxy = torch.cat([self.ignored_xyxy, self.xyxy.where(is_detection, padding)], dim=1)
        return self._replace(xyxy=self.xyxy.where(~is_detection, padding), ignored_xyxy=ignored_xyxy)

    def gather_assigned(self, object_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes (batch, N, 4) and class ids (batch, N) selected by `object_indices` (batch, N)."""
        xyxy = self.xyxy.take_along_dim(object_indices[..., None], dim=1)
        return xyxy, self.class_ids.gather(1, object_indices)


def _pad_boxes(xyxy_by_image: list[Floats]) -> Floats:
    box_count = max(1, *map(len, xyxy_by_image))
    padded = np.full((len(xyxy_by_image), box_count, 4), _PADDING_XYXY, np.float32)
    for index, xyxy in enumerate(xyxy_by_image):
        padded[index, : len(xyxy)] = xyxy
    return padded
