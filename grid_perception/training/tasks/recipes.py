"""Defines the built-in recipes, and looks up a recipe by task and name."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from grid_perception.core.errors import UserError
from grid_perception.training.papers.recipes import PAPERS
from grid_perception.training.recipe import Recipe
from grid_perception.training.schedule import Schedule

# Batch norm statistics differ widely between small and large crops. A network that is trained only with
# per-batch statistics loses much of its accuracy with their running average, so they are frozen early.
_FROZEN_NORM_SCHEDULE = Schedule(batch_norm_freeze_fraction=0.3)
# For long runs on line defects. Its crops are smaller than the component task's, since defects are.
LINE_RECIPE = Recipe(
    "line",
    exclusive_classes=False,
    learning_rate=7e-4,
    hard_example_mining=False,
    schedule=_FROZEN_NORM_SCHEDULE,
    quarter_turns=True,
    zoom=(0.6, 1.7),
    small_object_zoom=3.5,
    crop_sides=(160, 160, 192, 192, 224, 256, 384),
    batch_pixels=16 * 192 * 192,
)
_RECIPES = {
    "default": Recipe(schedule=_FROZEN_NORM_SCHEDULE),
    "tiny": Recipe("tiny", (32, 48), schedule=_FROZEN_NORM_SCHEDULE),
}
_TASK_OVERRIDES: dict[str, dict[str, Any]] = {
    # A defect's box lies inside its insulator's box, and an insulator string can span the frame.
    "component": {
        "exclusive_classes": False,
        "quarter_turns": True,
        "zoom": (0.6, 2.0),
        "small_object_zoom": 4.0,
        "crop_sides": (160, 192, 256, 384, 512, 608),
    },
    # The renderer already applies roll, and a plate fills the corners of its box.
    "switch": {
        "zoom": (0.75, 1.4),
        "max_roll_deg": 0.0,
        "crop_sides": (128, 160, 160, 192, 320),
        "batch_pixels": 16 * 192 * 192,
    },
    "strand": {"long_side": None, "quarter_turns": True, "zoom": (0.7, 1.3), "crop_sides": (192, 256)},
}


def get_recipe(task: str, name: str = "default", baseline: bool = False) -> Recipe:
    """Return the recipe `name`, adapted to `task`.

    Args:
        task: The task to train for.
        name: "default", "tiny", "line", or a key of `PAPERS`.
        baseline: Whether to return a paper's baseline instead of its method.

    Raises:
        UserError: `name` is unknown, or `baseline` is set for a recipe that is not a paper's.
    """
    task_recipe = replace(_RECIPES.get(name, Recipe()), **_TASK_OVERRIDES.get(task, {}))
    if name in PAPERS:
        paper_recipe = PAPERS[name].baseline if baseline else PAPERS[name].method
        return replace(paper_recipe, exclusive_classes=task_recipe.exclusive_classes)
    if name not in (*_RECIPES, LINE_RECIPE.name):
        raise UserError(
            f"unknown recipe {name!r}; choose from {', '.join([*_RECIPES, LINE_RECIPE.name, *PAPERS])}"
        )
    if baseline:
        raise UserError(f"only a paper's recipe has a baseline: {', '.join(PAPERS)}")
    return LINE_RECIPE if name == LINE_RECIPE.name else task_recipe
