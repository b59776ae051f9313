"""Defines the recipe: the network, crop settings and hyperparameters of a training run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from grid_perception.core.errors import UserError
from grid_perception.inference.detector import COARSEST_STRIDE
from grid_perception.inference.manifest import Preprocessing, Suppression
from grid_perception.training.data.crops import CropSettings
from grid_perception.training.networks.architecture import Architecture
from grid_perception.training.networks.layers import scale_channel_count
from grid_perception.training.schedule import Schedule

_MAX_PASS_PIXELS = 2 * 1024**2  # of one forward and backward pass, which bounds the memory of training


@dataclass(frozen=True)
class Recipe(CropSettings):
    """Extends the crop settings with the network, the optimisation and the inference settings."""

    name: str = "default"
    neck_widths: tuple[int, ...] = (32, 64, 96)  # channel counts at strides 8, 16 and 32
    exclusive_classes: bool = True
    learning_rate: float = 1e-3
    schedule: Schedule = field(default_factory=Schedule)
    mosaic: bool = False
    hard_example_mining: bool = True  # in fine-tuning, centre some crops on the base model's errors
    architecture: Architecture | None = None  # a paper's network; None selects AnchorFreeDetector
    width: float = 1.0  # channel multiplier for `architecture`
    # The fields below are copied to the bundle's manifest, which documents them.
    square: bool = False
    window: int | None = None
    preprocessing: tuple[Preprocessing, ...] = ()
    suppression: Suppression = "iou"
    max_iou: float = 0.5

    def apply_scaling(
        self,
        width: float | None = None,
        side: int | None = None,
        crop: int | None = None,
        batch: int | None = None,
        learning_rate: float | None = None,
    ) -> Recipe:
        """Return a copy with the given sizes and learning rate. None keeps the recipe's value.

        Args:
            width: The multiplier for the network's channel counts.
            side: The long side, in pixels, to which frames are resized.
            crop: The side of the training crops, in pixels.
            batch: The number of crops per step, at the smallest crop side.
            learning_rate: The peak learning rate.

        Raises:
            UserError: `crop` is given for a square recipe, or is not a multiple of the coarsest stride.
        """
        if self.square and crop:
            raise UserError(f"{self.name} trains on whole images, so it takes --side and not --crop")
        if crop and crop % COARSEST_STRIDE:
            raise UserError(f"--crop must be a multiple of {COARSEST_STRIDE}, got {crop}")
        recipe = replace(self, learning_rate=learning_rate or self.learning_rate)
        if width:
            neck_widths = tuple(scale_channel_count(count, width) for count in self.neck_widths)
            recipe = replace(recipe, width=width, neck_widths=neck_widths)
        if side:
            recipe = replace(recipe, long_side=side)
        if side and self.crop_sides == (self.long_side,) and not crop:
            crop = side if self.square else max(1, round(side / COARSEST_STRIDE)) * COARSEST_STRIDE
        if crop:
            recipe = replace(recipe, crop_sides=(crop,))
        if self.architecture and not batch:  # Papers specify the batch size in images, not in pixels.
            batch = self.batch_pixels // self.crop_sides[0] ** 2
        if batch:
            recipe = replace(recipe, batch_pixels=batch * min(recipe.crop_sides) ** 2)
        return recipe

    def compute_accumulation_count(self) -> int:
        """Return the number of passes, a power of two, into which a step's batch is split."""
        crop_count = self.batch_pixels // min(self.crop_sides) ** 2
        count = 1
        while self.batch_pixels > count * _MAX_PASS_PIXELS and crop_count >= 4 * count:
            count *= 2
        return count

    def use_muon_schedule(self) -> Recipe:
        """Return a copy with the default Muon schedule, which outperforms the papers' in short runs."""
        return replace(self, schedule=Schedule(), learning_rate=Recipe.learning_rate)
