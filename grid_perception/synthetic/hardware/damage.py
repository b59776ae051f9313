"""Meshes of porcelain sheds with breakage, chips, flashover marks or dirt.

Azimuths run from +z towards +x.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from grid_perception.synthetic.hardware.insulators import DiscInsulator
from grid_perception.synthetic.hardware.meshes import Mesh, Y, build_surface, label_meshes, make_unit_circle
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise

UNGLAZED_COLOUR = np.array([228.0, 236, 240])
_SIDE_COUNT = 72
_TOP_ROW_COUNT = 22


class ShedBuilder:
    """The shed of one disc as a polar vertex grid, with a defect centred on `azimuth_rad`.

    The `build_` methods modify the grid, so call only one of them on each builder.
    """

    def __init__(self, disc: DiscInsulator, rng: np.random.Generator, azimuth_rad: float) -> None:
        self._rng = rng
        self._glaze = disc.shed_material
        rim_index = int(disc.shed_profile[:, 1].argmax())
        self._top_profile = disc.shed_profile[: rim_index + 1]
        self._bottom_profile = disc.shed_profile[rim_index:]
        self._rim_radius = disc.shed_profile[rim_index, 1]
        top_radii = np.linspace(self._top_profile[0, 1], self._rim_radius, _TOP_ROW_COUNT)
        resampled_top = np.column_stack([self._interpolate_top_height(top_radii), top_radii])
        profile = np.vstack([resampled_top, self._bottom_profile[1:]])
        self._heights = np.tile(profile[:, :1], _SIDE_COUNT)
        self._radii = np.tile(profile[:, 1:], _SIDE_COUNT)
        self._is_top = (np.arange(len(profile)) < _TOP_ROW_COUNT)[:, None]
        azimuths = np.linspace(0, 2 * np.pi, _SIDE_COUNT, endpoint=False) - azimuth_rad
        self._azimuths = (azimuths + np.pi) % (2 * np.pi) - np.pi  # relative to the defect, in [-pi, pi)

    def build_broken_shed(self) -> list[Mesh]:
        """Return a shed with a notch in its rim, a straight fracture, or only a stub around the cap."""
        rng = self._rng
        variant = rng.random()
        if variant < 0.45:
            notch = np.sqrt((1 - (self._azimuths / rng.uniform(0.3, 0.9)) ** 2).clip(0))
            edge_radii = self._rim_radius + 4 - notch * rng.uniform(18, 65)
        elif variant < 0.88:
            edge_radii = rng.uniform(52, 100) / np.cos(self._azimuths).clip(0.01)
        else:
            edge_radii = np.full(_SIDE_COUNT, rng.uniform(58, 80))
        is_fractured = edge_radii < self._rim_radius
        roughness = 4 * self._generate_noise(12)[0] + 0.7 * self._generate_noise(40)[0]
        edge_radii = (edge_radii + is_fractured * roughness).clip(52, self._rim_radius + 4)
        # The fracture surface slopes, so that the unglazed porcelain is visible from above.
        setback = (rng.uniform(1, 11) + 3 * self._generate_noise(14)[0]).clip(0)
        top_edge_radii = (edge_radii - is_fractured * setback).clip(47)
        max_radii = np.where(self._is_top, top_edge_radii, edge_radii)
        is_removed = (self._radii > max_radii) & is_fractured

        top_heights = self._interpolate_top_height(edge_radii)
        rib_heights = np.interp(edge_radii, self._bottom_profile[::-1, 1], self._bottom_profile[::-1, 0])
        bottom_heights = np.clip(rib_heights, top_heights - rng.uniform(14, 28), top_heights - 9)
        edge_heights = np.where(self._is_top, self._interpolate_top_height(top_edge_radii), bottom_heights)
        self._heights = np.where(is_removed, edge_heights, self._heights)
        self._radii = np.where(is_removed, max_radii, self._radii)
        surface = self._build_tinted_surface(UNGLAZED_COLOUR * rng.uniform(0.85, 1.1), is_removed)
        return self._label_defect(surface, is_removed, "insulator_broken")

    def build_chipped_shed(self) -> list[Mesh]:
        """Return a shed with a sharp-edged, unglazed chip in its top surface."""
        chip_radius = self._rng.uniform(14, 28)
        centre_radius = self._rim_radius - chip_radius * self._rng.uniform(0.2, 1.2)
        distances = self._compute_ellipse_distances(centre_radius, chip_radius * 1.3, chip_radius, 0.15)
        self._heights = self._heights - 4 * (1 - distances).clip(0)
        surface = self._build_tinted_surface(UNGLAZED_COLOUR * 1.05, distances < 1)
        return self._label_defect(surface, distances < 1, "insulator_broken")

    def build_flashover_shed(self, severity: float) -> list[Mesh]:
        """Return a shed with a flashover mark.

        Args:
            severity: In [0, 1]. Up to 0.7 the mark is a diffuse discoloration; above, a white-edged crater.
        """
        rng = self._rng
        centre_radius = rng.uniform(0.62, 0.85) * self._rim_radius
        tangential_size = rng.uniform(17, 38)
        radial_size = rng.uniform(26, 48)
        if severity > 0.7:
            distances = self._compute_ellipse_distances(
                centre_radius, 1.35 * tangential_size, radial_size, 0.16
            )
            burn_colour = rng.uniform(0.25, 0.9) * np.array([120, 170, 205])
            burn_colours = burn_colour * (1 + 0.25 * self._generate_noise(30)[..., None])
            colours = np.where((distances < rng.uniform(0.45, 0.8))[..., None], burn_colours, UNGLAZED_COLOUR)
            surface = self._build_tinted_surface(colours, ((1.05 - distances) * 7).clip(0, 1))
            return self._label_defect(surface, distances < 1, "insulator_flashover")
        distances = self._compute_ellipse_distances(centre_radius, tangential_size, radial_size, 0.08)
        if self._glaze.colour.min() > 110:  # A light glaze only darkens and becomes speckled.
            darkened_colour = self._glaze.colour * rng.uniform(0.62, 0.84) * (0.93, 1, 1.03)
            colours = darkened_colour * (1 + 0.13 * self._generate_noise(60)[..., None])
        else:
            amber = self._glaze.colour * 0.6 + np.array([25, 105, 135])
            colours = amber + (UNGLAZED_COLOUR - amber) * (2 * severity - 0.5 - distances[..., None]).clip(
                0, 1
            )
        opacity = ((1.1 - distances) * 1.7).clip(0, 1) * (0.55 + 0.6 * severity)
        surface = self._build_tinted_surface(colours, opacity)
        return self._label_defect(surface, distances < 0.92, "insulator_flashover")

    def build_soiled_shed(self) -> list[Mesh]:
        """Return an undamaged shed with lime specks, dust or rust stains, as a hard negative."""
        rng = self._rng
        if rng.random() < 0.3:
            return [
                self._build_tinted_surface(
                    UNGLAZED_COLOUR * 0.9, (self._generate_noise(70) - 1.7).clip(0, 0.8)
                )
            ]
        dirt_colour = np.array([85, 110, 135]) * rng.uniform(0.4, 1.3)
        inward_fractions = 1 - self._radii / self._rim_radius
        opacity = (rng.uniform(0.1, 0.8) * inward_fractions + 0.07 * self._generate_noise(10)).clip(0, 1)
        return [self._build_tinted_surface(dirt_colour, opacity)]

    def _interpolate_top_height(self, radii: np.ndarray) -> np.ndarray:
        return np.interp(radii, self._top_profile[:, 1], self._top_profile[:, 0])

    def _generate_noise(self, cell_count: int) -> np.ndarray:
        return generate_smooth_noise(self._rng, (_SIDE_COUNT, len(self._radii)), cell_count)

    def _compute_ellipse_distances(
        self, centre_radius: float, tangential_size: float, radial_size: float, roughness: float
    ) -> np.ndarray:
        """Return each vertex's distance from the centre of an ellipse on the top surface, 1 at its edge."""
        distances = np.hypot(
            self._azimuths * centre_radius / tangential_size, (self._radii - centre_radius) / radial_size
        )
        return np.where(self._is_top, distances * (1 + roughness * self._generate_noise(24)), 9)

    def _build_tinted_surface(self, colours: np.ndarray, opacity: np.ndarray) -> Mesh:
        """Return the grid as a mesh, with `colours` blended over the glaze by the per-vertex `opacity`."""
        grid = self._heights[..., None] * Y + self._radii[..., None] * make_unit_circle(_SIDE_COUNT)
        vertex_colours = self._glaze.colour + (colours - self._glaze.colour) * opacity[..., None]
        return build_surface(grid, self._glaze, vertex_colours)

    def _label_defect(self, surface: Mesh, vertex_mask: np.ndarray, class_name: str) -> list[Mesh]:
        """Split off the quads with at least two vertices in `vertex_mask`, and label them as `class_name`."""
        is_defect = vertex_mask.ravel()[surface.quads].sum(axis=1) >= 2
        dull_glaze = replace(self._glaze, gloss=0.6 * self._glaze.gloss)
        defect = replace(surface, quads=surface.quads[is_defect], material=dull_glaze)
        return [replace(surface, quads=surface.quads[~is_defect]), *label_meshes([defect], class_name)]
