"""Synthetic images of 3D line and cabinet hardware, for training the component and safety models."""

from grid_perception.synthetic.hardware.datasets import SCENE_DATASETS

__all__ = ["SCENE_DATASETS"]
