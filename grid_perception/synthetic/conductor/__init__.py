"""Synthetic overhead lines: stranded conductors, their defects, and hard negatives."""

from grid_perception.synthetic.conductor.defects import CLASS_NAMES
from grid_perception.synthetic.conductor.flight import render_flight_frames
from grid_perception.synthetic.conductor.spans import generate_labelled_images

__all__ = ["CLASS_NAMES", "generate_labelled_images", "render_flight_frames"]
