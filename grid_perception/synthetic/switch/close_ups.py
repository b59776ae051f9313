"""Close-up images of one switch or one negative example, for training the angle regressor."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler
from grid_perception.synthetic.rendering.outlines import SQUARE_CORNERS
from grid_perception.synthetic.rendering.view import sample_view
from grid_perception.synthetic.switch.fittings import build_random_fitting
from grid_perception.synthetic.switch.layouts import PanelBuilder
from grid_perception.synthetic.switch.lookalikes import sample_lookalike

CONTEXT_SCALE = 1.7  # the close-up's side divided by its subject's longer side
SWITCH_PROBABILITY = 0.66
BACKGROUND_PROBABILITY = 0.15  # that a negative example is a background crop instead of a fitting
_LOOKALIKE_PROBABILITY = 0.5  # that a fitting is a look-alike
_MAX_SUBJECT_PX = 105  # the angle regressor's input resolves no more detail


@dataclass(frozen=True, eq=False)
class CloseUp:
    """An image without camera effects, with the geometry that ``SwitchGroundTruth`` defines.

    The image is JPEG-encoded, so that a whole training set fits in memory.
    """

    jpeg: bytes
    silhouette: np.ndarray
    handle_axis: np.ndarray
    plate_corners: np.ndarray
    panel_axes: np.ndarray
    kind: str | None = None  # None: a negative example
    is_directed: bool = False
    is_occluded: bool = False


def render_random_close_up(
    rng: np.random.Generator, backgrounds: BackgroundSampler, held_out: bool = False
) -> CloseUp:
    """Render a square close-up of a random switch, fitting or background region."""
    is_switch = rng.random() < SWITCH_PROBABILITY
    is_small = rng.random() < (0.25 if is_switch else 0.5)
    min_subject_px = 22 if is_switch else 12
    subject_px = rng.uniform(min_subject_px, 60) if is_small else rng.uniform(60, _MAX_SUBJECT_PX)
    side = round(CONTEXT_SCALE * subject_px)
    if not is_switch and rng.random() < BACKGROUND_PROBABILITY:
        silhouette = side / 2 + SQUARE_CORNERS * side / 2 / CONTEXT_SCALE * rng.uniform(0.7, 1, 2)
        background = backgrounds.sample_image(rng, (3 * side, 3 * side))
        return _make_negative_example(background[side:-side, side:-side], silhouette)

    view = sample_view(rng, (side, side), side / (CONTEXT_SCALE * 75), max_tilt_deg=50)
    view = replace(view, distance_mm=260 * np.exp(rng.uniform(0, 2.2)))
    builder = PanelBuilder(rng, view, held_out)
    vertices_mm = _add_subject_switch(builder) if is_switch else _add_subject_fitting(builder)
    builder.add_fitting()

    vertices_px = view.project(vertices_mm)
    centre_mm = view.unproject_to_plane((vertices_px.min(axis=0) + vertices_px.max(axis=0))[None] / 2)[0]
    scale = side / (CONTEXT_SCALE * np.ptp(vertices_px, axis=0).max())
    view = replace(view, px_per_mm=view.px_per_mm * scale, target_mm=tuple(centre_mm))
    pixels, ground_truths = builder.panel.render(view, backgrounds.sample_image(rng, view.size_wh))
    if not is_switch:
        hull = cv2.convexHull(view.project(vertices_mm).astype(np.float32))
        return _make_negative_example(pixels, np.asarray(hull)[:, 0])
    ground_truth = ground_truths[0]
    return CloseUp(
        jpeg=_encode_jpeg(pixels),
        silhouette=ground_truth.silhouette,
        handle_axis=ground_truth.handle_axis,
        plate_corners=ground_truth.plate_corners,
        panel_axes=ground_truth.panel_axes,
        kind=ground_truth.mounted.switch.kind,
        is_directed=ground_truth.mounted.switch.handle.is_directed,
        is_occluded=ground_truth.mounted.is_occluded,
    )


def crop_hard_negative(photo: np.ndarray, xyxy: np.ndarray) -> CloseUp:
    """Crop a negative example around the false positive ``xyxy`` in the BGR image ``photo``."""
    centre, box_size = (xyxy[:2] + xyxy[2:]) / 2, xyxy[2:] - xyxy[:2]
    scale = min(1.0, _MAX_SUBJECT_PX / box_size.max())
    side = round(CONTEXT_SCALE * box_size.max() * scale)
    matrix = np.c_[scale * np.eye(2), side / 2 - scale * centre]
    pixels = cv2.warpAffine(photo, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
    return _make_negative_example(pixels, side / 2 + SQUARE_CORNERS * box_size * scale / 2)


def _add_subject_switch(builder: PanelBuilder) -> np.ndarray:
    """Add a switch at the origin and return its vertices (N x 3, mm)."""
    builder.add_switch((0, 0), copy_count=int(builder.rng.choice([1, 1, 1, 2])))
    subject = builder.panel.switches[0]
    return subject.switch.part.compute_vertices_mm(subject.angle_deg)


def _add_subject_fitting(builder: PanelBuilder) -> np.ndarray:
    """Add a fitting at the origin and return points (N x 3, mm) that enclose it or a region of it."""
    rng = builder.rng
    is_lookalike = rng.random() < _LOOKALIKE_PROBABILITY
    fitting = sample_lookalike(rng, builder.held_out) if is_lookalike else build_random_fitting(rng)
    builder.add_fitting(fitting, (0, 0))
    vertices, half_extent = fitting.compute_vertices_mm(), fitting.half_extent_mm
    if half_extent.max() < 22 or rng.random() < 0.3:
        return vertices
    # The detector's false positives often enclose only a region of a large fitting.
    centre = rng.normal(0, 0.25, 2) * half_extent
    corners = centre + SQUARE_CORNERS * half_extent.min() * rng.uniform(0.35, 0.7, 2)
    return np.insert(corners, 2, vertices[:, 2].max(), axis=1)


def _make_negative_example(pixels: np.ndarray, silhouette: np.ndarray) -> CloseUp:
    return CloseUp(_encode_jpeg(pixels), silhouette, np.eye(2), np.zeros((4, 2)), np.diag([1.0, -1.0]))


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 96])[1].tobytes()
