"""Locates a line defect from a reference image in a frame that was taken from another viewpoint.

A line is far in front of its background, so after the camera has moved no homography fits the whole image,
and the structure around the defect is aligned instead. An insulator string also aligns when it is shifted by
whole discs. An alignment is therefore accepted only if it clearly outweighs each shifted one where the two
differ: at the ends of the string, at its other marks, and at the defect itself.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.site.edge_alignment import Alignment, EdgeAligner, compute_window
from grid_perception.site.registration import project_boxes

# Lengths and areas are in the pixels of an agreement map.
_MIN_LOCAL_AGREEMENT, _LOCAL_SIGMA = 0.12, 6.0
_MIN_AGREEING_AREA, _MIN_AGREEMENT = 100.0, 0.4
_CHANCE_AGREEMENT, _AGREEMENT_MARGIN = 0.2, 0.05
_STRUCTURE_SIGMA, _STRUCTURE_FRACTION = 15.0, 0.4  # of the profile across the direction of a shift
_BOX_WEIGHT = 15.0  # the evidence of a difference of 1 in the correlation of the defect's box
_PRIOR_EVIDENCE, _MIN_EVIDENCE_RATIO = 2.0, 1.3
# More evidence is needed against a location that looks like the defect too.
_LOOKALIKE_CORRELATION, _LOOKALIKE_PRIOR_EVIDENCE = 0.8, 12.0


class DefectRegistration(NamedTuple):
    """Where a reference image's defect is in a frame."""

    xyxy: Floats  # 1 x 4, in the frame's pixels
    correlation: float  # of the defect's own appearance, from -1 to 1


def register_defect(
    reference: Pixels, reference_box: Floats, frame: Pixels, detected_box: Floats
) -> DefectRegistration | None:
    """Return the location in `frame` of the defect in `reference`, or None if it is unclear.

    Args:
        reference: A BGR image.
        reference_box: The defect, as xyxy in the pixels of `reference`.
        frame: A BGR image, whose scale differs by less than 1.5 times from that of the two boxes.
        detected_box: A similar defect in `frame`, which initialises the alignment.
    """
    alignments = EdgeAligner(reference, reference_box, frame, detected_box).list_alignments()
    for alignment in filter(_is_supported, alignments):
        others = (other for other in alignments if np.abs(other.shift_xy - alignment.shift_xy).max() > 1)
        if all(_compute_evidence_ratio(alignment, other) > _MIN_EVIDENCE_RATIO for other in others):
            xyxy = project_boxes(reference_box[None].astype(np.float32), alignment.homography)
            return DefectRegistration(xyxy, alignment.box_correlation)
    return None


def _is_supported(alignment: Alignment) -> bool:
    """Return whether enough curved edges agree, and some of them near the defect."""
    agreement = np.nan_to_num(alignment.agreement)
    window = compute_window(agreement, alignment.box_xy, _LOCAL_SIGMA) * np.isfinite(alignment.agreement)
    return bool(
        np.sum(window * agreement) > _MIN_LOCAL_AGREEMENT * window.sum()
        and np.sum(alignment.curvature[agreement > _MIN_AGREEMENT]) > _MIN_AGREEING_AREA
    )


def _compute_evidence_ratio(first: Alignment, second: Alignment) -> float:
    """Return the ratio of what only `first` explains to what only `second` explains."""
    weights = _compute_structure_weights(first, second) * np.isfinite(first.agreement + second.agreement)
    evidence = []
    for own, other in ((first, second), (second, first)):
        # The dilation keeps the borders of a region that agrees under both from counting.
        other_agreement = cv2.dilate(np.nan_to_num(other.tolerant_agreement), np.ones((3, 3), np.uint8))
        excess = (
            np.nan_to_num(own.tolerant_agreement)
            - other_agreement.clip(_CHANCE_AGREEMENT)
            - _AGREEMENT_MARGIN
        )
        box_excess = max(own.box_correlation - max(other.box_correlation, 0), 0)
        evidence.append(np.sum(excess.clip(0) * own.curvature * weights) + _BOX_WEIGHT * box_excess)
    is_lookalike = second.box_correlation > max(first.box_correlation - 0.1, _LOOKALIKE_CORRELATION)
    prior = _LOOKALIKE_PRIOR_EVIDENCE if is_lookalike else _PRIOR_EVIDENCE
    return float((evidence[0] + prior) / (evidence[1] + prior))


def _compute_structure_weights(first: Alignment, second: Alignment) -> Floats:
    """Return a map of the band, along the shift between two alignments, in which both of them agree.

    This is the periodic structure with its ends. A lattice beside it is at another depth, and may agree with
    either alignment by chance.
    """
    shift_x, shift_y = second.shift_xy - first.shift_xy
    rows, columns = np.indices(first.agreement.shape)
    offsets = (rows - first.box_xy[1]) * shift_x - (columns - first.box_xy[0]) * shift_y
    offsets = np.rint(offsets / np.hypot(shift_x, shift_y)).astype(int)
    indices = offsets - offsets.min()
    common = np.nan_to_num(np.minimum(first.agreement, second.agreement) - _CHANCE_AGREEMENT).clip(0)
    profile = np.bincount(indices.ravel(), (common * np.minimum(first.curvature, second.curvature)).ravel())
    distances = np.arange(len(profile)) + offsets.min()
    profile = np.convolve(profile, np.ones(3))[1:-1] * np.exp(-0.5 * (distances / _STRUCTURE_SIGMA) ** 2)
    return np.asarray(
        (profile / (_STRUCTURE_FRACTION * profile.max() + 1e-6)).clip(0, 1)[indices], np.float32
    )
