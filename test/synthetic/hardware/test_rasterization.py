import numpy as np
import pytest

from grid_perception.synthetic.hardware.fuses import Fuse
from grid_perception.synthetic.hardware.materials import Material
from grid_perception.synthetic.hardware.meshes import (
    X,
    Y,
    Z,
    build_bar,
    build_plate,
    build_rod,
    build_tube,
    label_meshes,
    transform_meshes,
)
from grid_perception.synthetic.hardware.rasterization import MeshBatch, Rasterization
from grid_perception.synthetic.hardware.shading import Light, shade_pixels
from grid_perception.synthetic.rendering.outlines import make_rectangle
from grid_perception.synthetic.rendering.view import View

GREY = Material(np.full(3, 128.0))
BLACK_BACKGROUND = np.zeros((1, 1, 3))
VIEW = View((200, 160), px_per_mm=0.2, distance_mm=50_000)
LABELLED_PLATE = label_meshes([build_plate(make_rectangle(400, 200), 10, GREY)], "fitting")


@pytest.mark.parametrize(
    "mesh",
    [
        build_rod(-200 * X, 200 * X, 50, GREY),
        build_bar(-200 * X, 200 * X, 100, 100, GREY),
        build_tube([-200 * X, 0 * X, 200 * X], 50, GREY, 16),
        build_plate(make_rectangle(400, 100)[::-1], 100, GREY),
    ],
)
def test_primitive_renders_front_faces_to_scale_without_holes(mesh):
    rasterization = Rasterization(MeshBatch(label_meshes([mesh], "fitting")), VIEW)
    assert rasterization.compute_labels()[0].xyxy == pytest.approx([60, 70, 140, 90], abs=1)
    assert rasterization.keys.reshape(160, 200)[73:87, 63:137].all()
    assert np.median(rasterization.interpolate_attributes(mesh.vertices.T)[2]) > 30


@pytest.mark.parametrize("seed", range(4))
def test_label_is_bounding_box_of_rendered_pixels(seed):
    rng = np.random.default_rng(seed)
    is_open = seed % 2 == 1
    meshes, _ = Fuse.sample_random(rng, held_out=False).build_meshes(rng, is_open)
    rasterization = Rasterization(MeshBatch(meshes), View((300, 300), 0.2, 4000, yaw_deg=60, pitch_deg=-25))
    bgra = shade_pixels(rasterization, Light(30, 40, 0.6, 0.4), BLACK_BACKGROUND, rng)
    rows, columns = np.nonzero(bgra[..., 3])
    (label,) = rasterization.compute_labels()
    assert label.xyxy == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (label.class_name, label.ignore) == ("fuse_open" if is_open else "fuse_closed", False)


@pytest.mark.parametrize(
    ("occluder_position", "expected_ignore_flags"),
    [((0, 0, -100), [False]), ((400, 0, 100), [False]), ((120, 0, 100), [True]), ((0, 0, 100), [])],
)
def test_occlusion_marks_label_as_ignored_or_removes_it(occluder_position, expected_ignore_flags):
    occluder = transform_meshes([build_plate(make_rectangle(500, 300), 10, GREY)], occluder_position)
    labels = Rasterization(MeshBatch(LABELLED_PLATE + occluder), VIEW).compute_labels()
    assert [label.ignore for label in labels] == expected_ignore_flags


def test_instance_mostly_outside_frame_is_ignored():
    (label,) = Rasterization(MeshBatch(transform_meshes(LABELLED_PLATE, 650 * X)), VIEW).compute_labels()
    assert label.ignore
    assert label.xyxy[2] == 200


def test_occluder_casts_shadow():
    occluder = [build_bar(300 * Y + 300 * Z - 300 * X, 300 * Y + 300 * Z, 500, 20, GREY)]
    rasterization = Rasterization(MeshBatch(LABELLED_PLATE + occluder), VIEW)
    bgra = shade_pixels(rasterization, Light(0, 45, 0.7, 0.3), BLACK_BACKGROUND, np.random.default_rng(0))
    assert bgra[70:90, 65:90, :3].mean() < 0.6 * bgra[70:90, 110:135, :3].mean()
