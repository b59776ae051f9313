"""The demo's drone video: a pan from a tension tower's insulators to a conductor with broken strands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from grid_perception.core.frame import Frame
from grid_perception.synthetic.conductor.conductor import Conductor, make_coordinates
from grid_perception.synthetic.conductor.defects import generate_broken_strands, sample_defect
from grid_perception.synthetic.conductor.hardware import build_damper
from grid_perception.synthetic.conductor.insulators import DISC_PITCH, draw_insulator_string
from grid_perception.synthetic.conductor.sprites import Sprite, SpriteTransform, paste_sprite
from grid_perception.synthetic.conductor.tubes import Light, Tube, render_tubes, translate_tubes
from grid_perception.synthetic.rendering.camera_effects import CameraEffects
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise

FRAME_WH = (1280, 720)
FRAME_COUNT = 20
FIRST_STAMP_NS = 1_700_003_600 * 10**9
FRAME_INTERVAL_NS = 200_000_000
_FOREGROUND_STEP_PX = 12
_BACKGROUND_STEP_PX = 2
_DISC_COUNT = 9
_SLOPE_RAD = 0.09
_SCENE_WH = (FRAME_WH[0] + FRAME_COUNT * _FOREGROUND_STEP_PX, FRAME_WH[1])
_SUNLIGHT = Light(np.array([-0.45, -0.6, 0.66]), ambient=0.5, specular=0.4, edge_darkening=0.6)
_GLASS_BGR = (168, 185, 125)
_STEEL_BGR = np.array([172.0, 170, 166])


def render_flight_frames(seed: int = 0) -> Iterator[Frame]:
    """Yield 4 s of video at 5 Hz of a damaged conductor whose strand count training excludes."""
    rng = np.random.default_rng(seed)
    background = _render_landscape(rng)
    # Difference matting: rendering on black and on white gives the foreground's colour and transparency.
    on_black = _draw_foreground(np.full_like(background, 0), seed)
    on_white = _draw_foreground(np.full_like(background, 255), seed)
    transparency = cv2.subtract(on_white, on_black)
    effects = CameraEffects(illumination_sigma=0.005, blur_px=0.55)
    for index in range(FRAME_COUNT):
        foreground_left = index * _FOREGROUND_STEP_PX
        pixels = cv2.multiply(
            _crop_to_frame(background, index * _BACKGROUND_STEP_PX),
            _crop_to_frame(transparency, foreground_left),
            scale=1 / 255,
        )
        pixels = cv2.add(pixels, _crop_to_frame(on_black, foreground_left))
        stamp_ns = FIRST_STAMP_NS + index * FRAME_INTERVAL_NS
        yield Frame(effects.apply_to_image(pixels, rng), stamp_ns, "camera", f"rendered flight {seed}")


def _crop_to_frame(pixels: np.ndarray, left: int) -> np.ndarray:
    return pixels[:, left : left + FRAME_WH[0]]


def _draw_foreground(pixels: np.ndarray, seed: int) -> np.ndarray:
    """Draw two phases and the tower into ``pixels``, and return it."""
    rng = np.random.default_rng(seed)
    conductor = Conductor.sample_random(rng, held_out=True)
    conductor = replace(conductor, colour_bgr=np.array([215.0, 212, 208]), light=_SUNLIGHT)
    direction = np.array([np.cos(_SLOPE_RAD), np.sin(_SLOPE_RAD)])
    for start, px_per_unit, has_defect in (((250, 470), 9.0, False), ((270, 170), 12.0, True)):
        end = start + _DISC_COUNT * DISC_PITCH * px_per_unit * direction
        tubes = [
            *_build_dead_end(conductor),
            *_build_span(conductor, rng, has_defect),
            _build_link(-45, -34.5),
        ]
        bgra = render_tubes(tubes, _SUNLIGHT, (int(230 * px_per_unit), int(100 * px_per_unit)), px_per_unit)
        paste_sprite(pixels, Sprite(bgra), SpriteTransform(tuple(end), _SLOPE_RAD))
        draw_insulator_string(
            pixels, np.array(start), _SLOPE_RAD, _DISC_COUNT, px_per_unit, _GLASS_BGR, _SUNLIGHT
        )
    _draw_tower(pixels)
    return pixels


def _build_span(conductor: Conductor, rng: np.random.Generator, has_defect: bool) -> list[Tube]:
    if has_defect:
        x = make_coordinates(-45, 45)
        strands = sample_defect(conductor, x, rng, 2.0, generate_broken_strands).build_tubes(conductor, x)
    else:
        strands = conductor.build_intact_tubes(make_coordinates(-45, 65))
    damper = build_damper(replace(conductor, colour_bgr=_STEEL_BGR), np.random.default_rng(3))
    return [*translate_tubes(strands, 48), *translate_tubes(damper, 22)]


def _build_dead_end(conductor: Conductor) -> list[Tube]:
    """Build the compression dead-end clamp, and the jumper that passes under the insulator string."""
    t = np.linspace(0, 1, 80)
    jumper_path = np.column_stack([4 - 12 * t - 52 * t**2, 46 * t - 34 * t**2, np.full_like(t, -1)])
    return [
        _build_link(-0.5, 3),
        replace(_build_link(2, 11), radius=0.95),
        Tube(jumper_path, 0.5, conductor.colour_bgr, 0.85),
        Tube(jumper_path[:9], 0.85, _STEEL_BGR),
    ]


def _build_link(start_x: float, end_x: float) -> Tube:
    return Tube(np.array([(start_x, 0, 0), (end_x, 0, 0)], float), 0.55, _STEEL_BGR)


def _draw_tower(pixels: np.ndarray) -> None:
    """Draw one tower leg and its bracing into ``pixels``."""
    joints = np.linspace((215, -140), (165, 760), 4)
    braces = [(joint, joint - (420, rise), 15) for joint in joints for rise in (-300, 0, 300)]
    for start, end, thickness in [*braces, (joints[0], joints[-1], 38)]:
        for brightness, offset, width_fraction in ((0.6, 0, 1), (1.05, -thickness / 4, 0.5)):
            start_px = (start + offset).astype(int).tolist()
            end_px = (end + offset).astype(int).tolist()
            colour = (_STEEL_BGR * brightness).tolist()
            cv2.line(pixels, start_px, end_px, colour, int(thickness * width_fraction), cv2.LINE_AA)


def _render_landscape(rng: np.random.Generator) -> np.ndarray:
    """Render an aerial view of fields and trees, with haze and defocus."""
    width, height = _SCENE_WH
    field_colours = np.array(
        [(70, 135, 100), (85, 150, 135), (105, 160, 170), (60, 115, 80), (80, 140, 110)], np.float32
    )
    fields = field_colours[rng.integers(len(field_colours), size=(24, 24))]
    field_corners = np.array([(6, 0), (23, 4), (13, 17), (8, 15)], np.float32)
    image_corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    homography = cv2.getPerspectiveTransform(field_corners, image_corners)

    def generate_noise(cell_count: int) -> np.ndarray:
        return generate_smooth_noise(rng, _SCENE_WH, cell_count)

    pixels: np.ndarray = cv2.warpPerspective(fields, homography, _SCENE_WH, flags=cv2.INTER_NEAREST)
    pixels *= 1 + 0.04 * (generate_noise(30) + generate_noise(200))[..., None]
    tree_density = generate_noise(6) + 0.4 * generate_noise(25)
    for y, x in sorted((rng.random((9000, 2)) * (height, width)).astype(int).tolist()):
        if tree_density[y, x] > -0.1:
            radius = rng.uniform(0.6, 1.2) * (7 + 20 * y / height)
            colour = np.array([48, 92, 58]) * rng.uniform(0.7, 1.3)
            for scale, brightness in ((1, 0.6), (0.8, 0.9), (0.5, 1.2)):
                centre = int(x - radius * (1 - scale)), int(y - radius * (1 - scale))
                cv2.circle(pixels, centre, int(radius * scale), (colour * brightness).tolist(), cv2.FILLED)
    pixels *= 1 + 0.09 * generate_noise(220)[..., None]
    haze = np.linspace(0.3, 0.05, height, dtype=np.float32)[:, None, None]
    pixels = pixels * (1 - haze) + haze * np.array([205, 195, 180], np.float32)
    return cv2.GaussianBlur(pixels, (0, 0), 2.8).clip(0, 255).astype(np.uint8)
