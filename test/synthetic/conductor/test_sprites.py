import cv2
import numpy as np
import pytest

from grid_perception.synthetic.conductor.conductor import (
    HELD_OUT_STRAND_COUNTS,
    TRAINING_STRAND_COUNTS,
    Conductor,
)
from grid_perception.synthetic.conductor.defects import (
    generate_birdcage,
    generate_broken_strands,
    generate_lifted_strands,
)
from grid_perception.synthetic.conductor.sprites import (
    SpriteTransform,
    compute_sprite_labels,
    paste_sprite,
    render_conductor_sprite,
    render_defect_overlay,
)


def render_sprite(width_px, defect=False, seed=0):
    rng = np.random.default_rng(seed)
    size_wh = 40 * width_px, 30 * width_px
    return render_conductor_sprite(Conductor.sample_random(rng), rng, width_px, size_wh, defect)


def test_training_excludes_held_out_strand_counts():
    assert set(HELD_OUT_STRAND_COUNTS).isdisjoint(TRAINING_STRAND_COUNTS)


@pytest.mark.parametrize("width_px", [3, 12, 40])
def test_intact_conductor_has_requested_width_and_no_label(width_px):
    sprite = render_sprite(width_px)
    assert sprite.bgra[..., 3].sum(axis=0).mean() / 255 == pytest.approx(width_px, rel=0.1)
    assert compute_sprite_labels(sprite, SpriteTransform((0, 0)), (100, 100)) == []


@pytest.mark.parametrize("defect", [generate_broken_strands, generate_lifted_strands, generate_birdcage])
@pytest.mark.parametrize(
    "transform", [SpriteTransform((600, 600)), SpriteTransform((580, 620), 2.2, 0.9, is_mirrored=True)]
)
def test_label_box_encloses_all_protruding_pixels(defect, transform):
    sprite = render_sprite(24, defect)
    pixels = np.zeros((1200, 1200, 3), np.uint8)
    paste_sprite(pixels, sprite, transform, gain_bgr=10)
    # Erasing the conductor's body leaves only the protruding strands.
    axis = transform.transform_points(sprite.axis * (1.02, 1)).round().astype(np.int32)
    cv2.polylines(pixels, [axis], False, (0, 0, 0), round(28 * transform.scale))
    (label,) = compute_sprite_labels(sprite, transform, (1200, 1200))

    left, top, right, bottom = np.round(label.xyxy).astype(int)
    assert pixels[top:bottom, left:right].any()
    pixels[top - 4 : bottom + 4, left - 4 : right + 4] = 0
    assert pixels.any(axis=2).sum() < 40  # tolerance for residual pixels at the edge of the erased region


def test_defect_overlay_is_transparent_along_conductor_axis():
    rng = np.random.default_rng(0)
    overlay = render_defect_overlay(Conductor.sample_random(rng), rng, 8, (400, 160))
    assert overlay.bgra[..., 3].any()
    assert (overlay.bgra[80, :, 3] == 0).mean() > 0.8
