"""Synthetic 3D switch panels, with the ground-truth angle of every handle."""

from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch.dataset import CLASS_NAMES, generate_labelled_images
from grid_perception.synthetic.switch.panel import MountedSwitch, Panel, SwitchGroundTruth
from grid_perception.synthetic.switch.patrol import build_control_panel, render_frames, render_patrol_frames

__all__ = [
    "CLASS_NAMES",
    "MountedSwitch",
    "Panel",
    "SwitchGroundTruth",
    "View",
    "build_control_panel",
    "generate_labelled_images",
    "render_frames",
    "render_patrol_frames",
]
