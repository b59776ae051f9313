"""Sprites of thin background structures that are hard negatives: twigs, lattice steel and cracks."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.synthetic.conductor.sprites import Sprite

_SUBPIXEL_BITS = 3


def render_twig_sprite(rng: np.random.Generator, side_px: int) -> Sprite:
    """Render a square sprite of leafless, recursively forking branches, either dark or light."""
    bgra = _create_supersampled_image(side_px)
    grey_level = rng.uniform(20, 90) if rng.random() < 0.5 else rng.uniform(130, 235)
    colour = grey_level * np.array([rng.uniform(0.7, 1), 0.95, 1])
    heading_sigma, segment_length = rng.uniform(0.04, 0.3), rng.uniform(10, 30)
    branch_queue = [
        (rng.uniform(0.2, 1.8, 2) * side_px, rng.uniform(0, 2 * np.pi), rng.uniform(4, 16))
        for _ in range(rng.integers(1, 5))
    ]
    for _ in range(rng.integers(20, 260)):
        if not branch_queue:
            break
        start, heading, thickness = branch_queue.pop(0)
        headings = heading + rng.normal(0, heading_sigma, rng.integers(4, 11)).cumsum()
        path = np.vstack([start, start + segment_length * _integrate_headings(headings)])
        _draw_polyline(bgra, path, colour * rng.uniform(0.7, 1.1), thickness)
        if thickness > 1.5:
            branch_queue.append((path[-1], headings[-1], thickness * 0.7))
            for fork_index in rng.integers(1, len(path), 2):
                fork_heading = heading + rng.normal(0, 0.7)
                branch_queue.append((path[fork_index], fork_heading, thickness * rng.uniform(0.35, 0.7)))
    return _downsample_to_sprite(bgra, side_px)


def render_lattice_sprite(rng: np.random.Generator, side_px: int) -> Sprite:
    """Render a square sprite of two faces of a lattice tower, with legs, step bolts and bracing."""
    bgra = _create_supersampled_image(side_px)
    colour = rng.uniform(35, 220) * rng.normal(1, 0.02, 3)
    leg_width = float(np.exp(rng.uniform(1.6, 3.7)))

    def draw_member(start: np.ndarray, end: np.ndarray, thickness: float) -> None:
        path = np.array([start, end])
        _draw_polyline(bgra, path, colour * rng.uniform(0.45, 0.9), thickness)
        _draw_polyline(bgra, path + thickness / 5, colour * rng.uniform(0.8, 1.15), thickness / 2)

    for _ in range(2):
        bay_count = int(np.clip(2 * side_px / (leg_width * rng.uniform(9, 16)), 1, 9))
        half_width = leg_width * rng.uniform(5, 9)
        centre_x = side_px + rng.normal(0, half_width / 2)
        top_half_width, bottom_y = half_width * 0.7, 2 * side_px
        left = np.linspace((centre_x - top_half_width, 0), (centre_x - half_width, bottom_y), bay_count + 1)
        right = np.linspace((centre_x + top_half_width, 0), (centre_x + half_width, bottom_y), bay_count + 1)
        for bay_index in range(bay_count):
            draw_member(left[bay_index], right[bay_index + 1], leg_width * 0.5)
            draw_member(right[bay_index], left[bay_index + 1], leg_width * 0.5)
            draw_member(left[bay_index], right[bay_index], leg_width * 0.4)
        for bolt_xy in np.linspace(left[0], left[-1], bay_count * 4):
            draw_member(bolt_xy, bolt_xy + leg_width * np.array([-1.8, 0.3]), leg_width * 0.15)
        draw_member(left[0], left[-1], leg_width)
        draw_member(right[0], right[-1], leg_width)
    return _downsample_to_sprite(bgra, side_px)


def render_crack_sprite(rng: np.random.Generator, side_px: int) -> Sprite:
    """Render a square sprite of long lines (cracks, joints, distant wires) and short ones (debris)."""
    bgra = _create_supersampled_image(side_px)
    colour = rng.uniform(10, 250) * rng.normal(1, 0.04, 3)
    for _ in range(rng.integers(0, 4)):
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.choice((0, 0.03, 0.4)), 80)
        path = side_px / 20 * _integrate_headings(headings)
        path = path - path[40] + rng.uniform(0.6, 1.4, 2) * side_px
        _draw_polyline(bgra, path, colour, rng.uniform(1, 6))
    debris_count = int(rng.integers(0, 18)) ** 2
    for start in rng.uniform(0, 2 * side_px, (debris_count, 2)):
        path = np.array([start, start + rng.normal(0, 6, 2)])
        _draw_polyline(bgra, path, colour * rng.uniform(0.7, 1), rng.uniform(1, 8))
    return _downsample_to_sprite(bgra, side_px)


def _create_supersampled_image(side_px: int) -> np.ndarray:
    return np.zeros((side_px * 2, side_px * 2, 4), np.uint8)


def _downsample_to_sprite(bgra: np.ndarray, side_px: int) -> Sprite:
    return Sprite(cv2.resize(bgra, (side_px, side_px), interpolation=cv2.INTER_AREA))


def _integrate_headings(headings_rad: np.ndarray) -> np.ndarray:
    """Return the positions (N x 2) after each of a sequence of unit steps along ``headings_rad``."""
    return np.column_stack([np.cos(headings_rad), np.sin(headings_rad)]).cumsum(axis=0)


def _draw_polyline(bgra: np.ndarray, path: np.ndarray, colour_bgr: np.ndarray, thickness: float) -> None:
    points = (path * 2**_SUBPIXEL_BITS).astype(np.int32)
    colour_bgra = (*colour_bgr.tolist(), 255)
    cv2.polylines(bgra, [points], False, colour_bgra, max(round(thickness), 1), shift=_SUBPIXEL_BITS)
