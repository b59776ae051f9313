"""Renders an insulator string from a drone's viewpoint, and gives the true position of each defect.

The renderer's x, y and z are east, up and south. The string hangs at `STRING_POSITION_M`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.simulated_flights import Viewpoint
from grid_perception.core.capture import CameraModel
from grid_perception.core.taxonomy import VIOLATION_CLASSES
from grid_perception.synthetic.hardware.meshes import Instance
from grid_perception.synthetic.hardware.scene_setup import SceneSetup

STRING_POSITION_M = np.array([2.0, -3.0, 25.0])


def number_defects(setup: SceneSetup) -> SceneSetup:
    """Return `setup` with a distinct `style` for each instance, which identifies its label in every view."""
    instances = dict.fromkeys(instance for mesh in setup.meshes for instance in mesh.instances)
    numbered = {old: Instance(old.class_name, str(index)) for index, old in enumerate(instances)}
    meshes = [replace(mesh, instances=tuple(map(numbered.get, mesh.instances))) for mesh in setup.meshes]
    return replace(setup, meshes=meshes)


def list_defect_positions(setup: SceneSetup) -> list[np.ndarray]:
    """Return the centre of each defect's meshes, in the flight's coordinates."""
    vertices_by_instance = defaultdict(list)
    for mesh in setup.meshes:
        for instance in mesh.instances:
            if instance.class_name in VIOLATION_CLASSES:
                vertices_by_instance[instance].append(mesh.vertices[mesh.quads.ravel()])
    return [_to_flight_point(np.concatenate(each).mean(axis=0)) for each in vertices_by_instance.values()]


def get_viewpoint(setup: SceneSetup) -> Viewpoint:
    """Return the true pose of the camera that renders `setup`."""
    view = setup.view
    angles_deg = np.array([-view.yaw_deg, -view.pitch_deg, view.roll_deg])
    return Viewpoint(_to_flight_point(setup.target + view.position), angles_deg)


def build_camera_model(setup: SceneSetup) -> CameraModel:
    """Return the intrinsics of the camera that renders `setup`."""
    (width, height), focal_length_px = (
        setup.view.size_wh,
        float(setup.view.px_per_mm * setup.view.distance_mm),
    )
    return CameraModel((width, height), (focal_length_px,) * 2, ((width - 1) / 2, (height - 1) / 2))


def _to_flight_point(point_mm: np.ndarray) -> np.ndarray:
    x, y, z = point_mm / 1000
    return np.add(STRING_POSITION_M, (x, -z, y))
