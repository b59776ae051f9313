"""Procedural textures for plates, labels and dials: text, position legends and scales."""

from __future__ import annotations

import cv2
import numpy as np

from grid_perception.synthetic.rendering.palettes import sample_text_colour
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise

WORDS = ("ON", "OFF", "0", "1", "2", "I", "O", "AUTO", "MAN", "TRIP", "CLOSE", "LOC", "REM", "TEST")
CHARACTERS = "ABCDEFGHJKLMNOPQRSTUVWXYZabcdeghiknoprsuy0123456789/+"
FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)
_STROKE_DIRECTIONS = np.array([[1, 0], [0, 1]] * 3 + [[1, 0], [0.5, 0.6], [0.5, -0.6]])
_LEGEND_ANGLES_DEG = ([45, 135], [45, 90, 135], [0, 90], [90, 180], [0, 90, 180, 270], [30, 90, 150])
_SUBPIXEL_BITS = 3


class Texture:
    """A BGR image with drawing methods.

    Coordinates range from -1 to 1, with y up. Text sizes and line widths are fractions of the height.

    Args:
        rng: The random number generator, which the drawing methods also use.
        background_colour: The mean BGR colour.
        aspect_ratio: The width divided by the height.
        shading_sigma: The relative amplitude of the background's low-frequency brightness noise.
        max_side_px: The length of the longer side.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        background_colour: np.ndarray,
        aspect_ratio: float = 1.0,
        shading_sigma: float = 0.05,
        max_side_px: int = 160,
    ) -> None:
        self.rng = rng
        self.text_colour = sample_text_colour(rng, background_colour)
        self.height = max(12, round(max_side_px / max(aspect_ratio, 1)))
        self.width = max(12, round(self.height * aspect_ratio))
        noise = generate_smooth_noise(rng, (8, 8), 3)[..., None]
        background = background_colour + noise * shading_sigma * (0.6 * background_colour + 70)
        self.pixels = cv2.resize(background.clip(0, 255).astype(np.uint8), (self.width, self.height))
        self.uses_ideographs = rng.random() < 0.5

    def fill_polygon(self, points: np.ndarray, colour: np.ndarray) -> None:
        """Fill the polygon ``points`` (N x 2) with the BGR ``colour``."""
        polygon = self._to_fixed_point(points)
        cv2.fillPoly(self.pixels, [polygon], colour.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_polylines(self, points: np.ndarray, width: float, colour: np.ndarray | None = None) -> None:
        """Draw one polyline (N x 2) or several (M x N x 2); ``colour`` defaults to ``text_colour``."""
        polylines = list(self._to_fixed_point(points).reshape(-1, points.shape[-2], 2))
        if colour is None:
            colour = self.text_colour
        thickness = max(1, round(width * self.height))
        cv2.polylines(self.pixels, polylines, False, colour.tolist(), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_text(
        self, text: str, x: float, y: float, size: float, font: int = FONTS[0], weight: float = 1.0
    ) -> None:
        """Draw ``text`` centred on (``x``, ``y``), with the stroke thickness scaled by ``weight``."""
        scale = size * self.height / 24
        thickness = max(1, round(1.9 * weight * scale))
        (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
        centre_px = self._to_fixed_point(np.array([x, y])) / 2**_SUBPIXEL_BITS
        left, baseline = centre_px + np.array([-width / 2, height / 2])
        origin = round(left), round(baseline)
        cv2.putText(self.pixels, text, origin, font, scale, self.text_colour.tolist(), thickness, cv2.LINE_AA)

    def draw_random_word(self, x: float, y: float, size: float, letter_count: int = 0) -> None:
        """Draw a random word, in Latin letters or pseudo-Chinese glyphs, centred on (``x``, ``y``).

        With a ``letter_count`` of 0, a Latin word is one of ``WORDS``.
        """
        rng = self.rng
        if not self.uses_ideographs or rng.random() < 0.25:
            word = "".join(rng.choice(list("ABCEKMNORSTU0123456789 -"), letter_count))
            if not word:
                word = WORDS[rng.integers(len(WORDS))]
            self.draw_text(word, x, y, 0.85 * size, FONTS[rng.integers(len(FONTS))])
            return
        glyph_count = max(2, round(0.7 * letter_count))
        for offset in (2 * np.arange(glyph_count) - glyph_count + 1) * size * self.height / self.width:
            self.draw_ideograph(x + offset, y, size, size / 14)

    def draw_ideograph(self, x: float, y: float, size: float, line_width: float) -> None:
        """Draw a pseudo-Chinese glyph of random strokes, centred on (``x``, ``y``)."""
        stroke_count = len(_STROKE_DIRECTIONS)
        midpoints = self.rng.uniform(-0.6, 0.6, (stroke_count, 1, 2))
        half_lengths = self.rng.uniform(0.3, 0.9, (stroke_count, 1, 1))
        endpoint_offsets = _STROKE_DIRECTIONS[:, None] * half_lengths * [[-1], [1]]
        strokes = (midpoints + endpoint_offsets).clip(-0.85, 0.85)
        self.draw_polylines(strokes * (size * self.height / self.width, size) + (x, y), line_width)

    def draw_paragraph(self, line_count: int) -> None:
        """Fill the texture with ``line_count`` centred lines of random text."""
        size = self.rng.uniform(0.4, 0.7) / line_count
        max_letter_count = int(np.clip(0.9 * self.width / self.height / size, 1, 14))
        for y in np.linspace(1, -1, 2 * line_count + 1)[1::2]:
            letter_count = int(self.rng.integers(max_letter_count // 2, max_letter_count)) + 1
            self.draw_random_word(0, 0.85 * y, size, letter_count)

    def draw_ticks(self, angles_deg: np.ndarray, inner_radius: float, outer_radius: float) -> None:
        """Draw a radial tick mark at each of ``angles_deg``."""
        self.draw_polylines(make_unit_vectors(angles_deg)[:, None] * [[inner_radius], [outer_radius]], 0.012)

    def draw_position_legends(self) -> None:
        """Draw random labels for a switch's positions, independent of its handle's angle."""
        rng = self.rng
        angles_deg = np.array(_LEGEND_ANGLES_DEG[rng.integers(len(_LEGEND_ANGLES_DEG))])
        size = rng.uniform(0.07, 0.14)
        for x, y in (make_unit_vectors(angles_deg) * rng.uniform(0.72, 0.95)).clip(-0.74, 0.76):
            self.draw_random_word(x, y, size)
        if rng.random() < 0.3:
            self.draw_ticks(angles_deg, 0.45, 0.6)
        if rng.random() < 0.3:
            arc_angles_deg = np.linspace(rng.uniform(20, 70), rng.uniform(110, 160), 12)
            self.draw_polylines(make_unit_vectors(arc_angles_deg) * 0.62, 0.008)
        if rng.random() < 0.5:
            self.draw_random_word(rng.uniform(-0.6, 0.6), rng.choice([-0.82, 0.86]), 0.07, 4)

    def _to_fixed_point(self, points: np.ndarray) -> np.ndarray:
        points_px = (points * (1, -1) + 1) / 2 * (self.width, self.height) - 0.5
        return np.asarray(np.rint(2**_SUBPIXEL_BITS * points_px), np.int32)


def make_unit_vectors(angles_deg: np.ndarray) -> np.ndarray:
    """Return unit vectors (N x 2) at ``angles_deg``, counter-clockwise from +x."""
    return np.stack([np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))], axis=-1)
