"""A perspective rasteriser for panel parts, with flat shading and soft shadows.

The solids are simple enough for the painter's algorithm, which takes milliseconds per part where
path tracing takes 0.1 s. That is fast enough to generate a new switch model for every sample.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from grid_perception.synthetic.rendering.outlines import SQUARE_CORNERS, make_rotation_matrix
from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch.solids import Part, Solid

SUBPIXEL_BITS = 4
SUPERSAMPLE_BELOW_PX = 420
SHADOW_MAP_PX = 64  # shadows are blurred, so they are rendered at low resolution and upsampled


@dataclass(frozen=True, eq=False)
class Lighting:
    """Directional lights, plus ambient light that is brighter from above."""

    directions: np.ndarray  # N x 3 unit vectors towards the lights
    intensities: np.ndarray  # each light's fraction of the panel's illumination; the rest is ambient
    shadow_softness: float = 0.2  # penumbra width per millimetre of height
    specular_exponent: float = 12.0

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Lighting:
        """Return lighting with one or two random directional lights."""
        light_count = rng.integers(1, 3)
        directions_xy = rng.normal((0, 0.4), 0.55, (light_count, 2)).clip(-1.2, 1.2)
        directions = _normalise_vectors(np.c_[directions_xy, np.ones(light_count)])
        intensities = rng.dirichlet(np.full(light_count, 3)) * rng.uniform(0.15, 0.75)
        return cls(directions, intensities, rng.uniform(0.03, 0.35), rng.uniform(4, 40))

    def compute_shading(self, normals: np.ndarray, to_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute Phong shading terms for each surface normal.

        Args:
            normals: Unit normals (N x 3).
            to_camera: The unit vector from the surface to the camera.

        Returns:
            The diffuse factors (1 for the panel's normal) and the specular terms in grey levels.
        """
        direct = np.maximum(normals @ self.directions.T, 0) @ (self.intensities / self.directions[:, 2])
        ambient = (1 - self.intensities.sum()) * (0.6 + 0.4 * normals[:, 2] + 0.22 * normals[:, 1])
        view_cosines = normals @ to_camera
        reflected = 2 * view_cosines[:, None] * normals - to_camera
        specular = np.maximum(reflected @ self.directions.T, 0) ** self.specular_exponent @ self.intensities
        environment = 22 + 26 * reflected[:, 1].clip(0) + 45 * (1 - view_cosines.clip(0)) ** 3
        return direct + ambient, 330 * specular + environment


@dataclass(frozen=True, eq=False)
class Mesh:
    """The vertices of a solid, in panel coordinates."""

    solid: Solid
    rings: np.ndarray  # rings x outline vertices x 3
    texture_corners: np.ndarray  # 4 x 3, clockwise from the top left of ``solid.texture``

    @classmethod
    def from_solid(cls, solid: Solid, position_mm: tuple[float, float], angle_deg: float = 0) -> Mesh:
        """Extrude ``solid``, rotate it by ``angle_deg`` and translate it to ``position_mm``."""
        min_xy, max_xy = solid.outline.min(axis=0), solid.outline.max(axis=0)
        centre, half_size = (min_xy + max_xy) / 2, (max_xy - min_xy) / 2
        insets, heights = np.array(solid.profile, float).T
        inset_axes = (0, 1) if solid.is_segment else (1, 1)
        scales = np.maximum(1 - insets[:, None, None] / half_size * inset_axes, 0.15)
        local_xy = np.concatenate([solid.outline - centre, SQUARE_CORNERS * half_size]) * scales + centre
        vertices = np.empty((*local_xy.shape[:2], 3))
        vertices[..., :2] = local_xy @ make_rotation_matrix(angle_deg).T + position_mm
        vertices[..., 2] = heights[:, None]
        if solid.slope:
            height_fractions = (heights - heights[0]) / (heights[-1] - heights[0])
            vertices[..., 2] += solid.slope * (local_xy[..., 0] - centre[0]) * height_fractions[:, None]
        return cls(solid, vertices[:, :-4], vertices[-1, -4:])


class Canvas:
    """Draws parts into a BGR image of a panel, in place."""

    def __init__(self, pixels: np.ndarray, view: View, lighting: Lighting) -> None:
        self.pixels = pixels
        self.view = view
        self.lighting = lighting

    def fill_polygon(self, outline_mm: np.ndarray, colour: np.ndarray) -> None:
        """Fill the polygon ``outline_mm`` (N x 2) in the panel's plane with the BGR ``colour``."""
        points = self.view.project(np.c_[outline_mm, np.zeros(len(outline_mm))])
        cv2.fillPoly(self.pixels, [_to_fixed_point(points)], colour.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_part(self, part: Part, position_mm: tuple[float, float], angle_deg: float = 0) -> np.ndarray:
        """Draw ``part`` at ``position_mm``, with its raised layer rotated by ``angle_deg``.

        Returns:
            The pixel coordinates (N x 2) of all its vertices, including those outside the image.
        """
        base = [Mesh.from_solid(solid, position_mm) for solid in part.base]
        raised = [Mesh.from_solid(solid, position_mm, angle_deg) for solid in part.raised]
        raised.sort(key=self._get_depth_sort_key)
        vertices_mm = np.concatenate([mesh.rings.reshape(-1, 3) for mesh in base + raised])
        vertices_px = self.view.project(vertices_mm)
        shadow_margin = vertices_mm[:, 2].max() * self.view.px_per_mm + 2
        min_xy = np.maximum(vertices_px.min(axis=0) - shadow_margin, 0).astype(int)
        max_xy = np.minimum(vertices_px.max(axis=0) + shadow_margin, self.view.size_wh).astype(int)
        if (max_xy - min_xy).min() < 2:
            return vertices_px
        region = self.pixels[min_xy[1] : max_xy[1], min_xy[0] : max_xy[0]]
        scale = 2 if (max_xy - min_xy).max() < SUPERSAMPLE_BELOW_PX else 1
        supersampled = cv2.resize(region, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        patch = _Patch(supersampled, min_xy, scale, self.view, self.lighting)
        for layer in (base, raised):
            if layer:
                patch.cast_shadows(layer)
            for mesh in layer:
                patch.draw_mesh(mesh)
        region[:] = cv2.resize(patch.pixels, region.shape[1::-1], interpolation=cv2.INTER_AREA)
        for mesh in base:
            if mesh.solid.is_emissive:
                self._add_bloom(mesh)
        return vertices_px

    def _get_depth_sort_key(self, mesh: Mesh) -> tuple[float, float]:
        offset = mesh.texture_corners.mean(axis=0) - self.view.position
        return mesh.solid.bottom_z, -float(np.hypot(*offset[:2]))

    def _add_bloom(self, mesh: Mesh) -> None:
        outline = self.view.project(mesh.rings[0])
        centre, radius = outline.mean(axis=0), np.ptp(outline, axis=0).max() / 2
        left, top = np.maximum(centre - 2.5 * radius, 0).astype(int)
        right, bottom = np.maximum(centre + 2.5 * radius, 0).astype(int)
        region = self.pixels[top:bottom, left:right]
        if not region.size:
            return
        height, width = region.shape[:2]
        falloff_x = np.exp(-(((np.arange(width) + left - centre[0]) / radius) ** 2) / 1.6)
        falloff_y = np.exp(-(((np.arange(height) + top - centre[1]) / radius) ** 2) / 1.6)
        bloom = np.outer(falloff_y, falloff_x)[..., None] * (0.7 * mesh.solid.colour)
        region[:] = cv2.add(region, bloom.astype(np.uint8))


@dataclass
class _Patch:
    """The supersampled image region that one part and its shadows cover."""

    pixels: np.ndarray
    origin: np.ndarray
    scale: int
    view: View
    lighting: Lighting

    def project_points(self, points_mm: np.ndarray) -> np.ndarray:
        """Project panel points (... x 3) to the patch's pixel coordinates (... x 2)."""
        return np.asarray((self.view.project(points_mm) - self.origin) * self.scale)

    def cast_shadows(self, meshes: list[Mesh]) -> None:
        """Darken the patch with the shadows of ``meshes`` on the plane of their lowest vertex ring."""
        bottom_z = min(mesh.solid.bottom_z for mesh in meshes)
        height = max(mesh.solid.top_z for mesh in meshes) - bottom_z
        if height < 0.3:
            return
        size_wh = self.pixels.shape[1::-1]
        map_scale = min(1.0, SHADOW_MAP_PX / max(size_wh))
        map_width, map_height = (max(2, round(side * map_scale)) for side in size_wh)
        map_scale_xy = np.array([map_width, map_height]) / size_wh
        px_per_mm = self.view.px_per_mm * self.scale * map_scale
        illumination = np.ones((map_height, map_width), np.float32)
        # A frontal light approximates ambient occlusion.
        lights = [(np.array([0, 0.1, 1]), 0.45 * (1 - self.lighting.intensities.sum()), 0.16)]
        for direction, intensity in zip(self.lighting.directions, self.lighting.intensities):
            lights.append((direction, intensity, self.lighting.shadow_softness))
        vertices_by_mesh = [mesh.rings[[0, -1]].reshape(-1, 3) for mesh in meshes]
        vertices = np.concatenate(vertices_by_mesh)
        split_indices = np.cumsum([len(mesh_vertices) for mesh_vertices in vertices_by_mesh])[:-1]
        for direction, intensity, softness in lights:
            shadow_points_mm = vertices - (vertices[:, 2:] - bottom_z) * (direction / direction[2])
            shadow_points = _to_fixed_point(self.project_points(shadow_points_mm) * map_scale_xy)
            mask = np.zeros(illumination.shape, np.uint8)
            for shadow in np.split(shadow_points, split_indices):
                cv2.fillConvexPoly(mask, cv2.convexHull(shadow), (255,), cv2.LINE_8, SUBPIXEL_BITS)
            sigma = 0.5 + 0.6 * softness * height * px_per_mm
            illumination -= cv2.GaussianBlur(mask, (0, 0), sigma) * np.float32(intensity / 255)
        gain = cv2.resize(cv2.convertScaleAbs(illumination, alpha=255), size_wh)
        self.pixels = cv2.multiply(self.pixels, cv2.cvtColor(gain, cv2.COLOR_GRAY2BGR), scale=1 / 255)

    def draw_mesh(self, mesh: Mesh) -> None:
        """Draw the front-facing side quads of ``mesh``, then its top face."""
        solid, rings, corners = mesh.solid, mesh.rings, mesh.texture_corners
        next_indices = np.r_[1 : rings.shape[1], 0]
        # There is one row per side quad, and a last row for the top face.
        tangents = (rings[:, next_indices] - rings)[:-1].reshape(-1, 3)
        bitangents = (rings[1:] - rings[:-1]).reshape(-1, 3)
        tangents = np.concatenate([tangents, [corners[1] - corners[0]]])
        bitangents = np.concatenate([bitangents, [corners[0] - corners[3]]])
        normals = _normalise_vectors(_compute_cross_products(tangents, bitangents))
        to_camera = _normalise_vectors(self.view.position - corners.mean(axis=0))
        diffuse, specular = self.lighting.compute_shading(normals, to_camera)
        if solid.is_emissive:
            diffuse = np.ones_like(diffuse)
        colours = (diffuse[:, None] * solid.colour + solid.gloss * specular[:, None]).tolist()

        rings_px = self.project_points(rings)
        points = _to_fixed_point(rings_px)
        next_points = points[:, next_indices]
        quads = np.stack([points[:-1], next_points[:-1], next_points[1:], points[1:]], 2).reshape(-1, 4, 2)
        for index in np.flatnonzero(normals[:-1] @ to_camera > -0.03).tolist():
            cv2.fillConvexPoly(self.pixels, quads[index], colours[index], cv2.LINE_8, SUBPIXEL_BITS)
        if solid.texture is None:
            cv2.fillPoly(self.pixels, [points[-1]], colours[-1], cv2.LINE_8, SUBPIXEL_BITS)
        else:
            texture = cv2.convertScaleAbs(solid.texture, None, diffuse[-1], solid.gloss * specular[-1])
            self._warp_texture(texture, self.project_points(corners), rings_px[-1])

    def _warp_texture(self, texture: np.ndarray, corners: np.ndarray, outline: np.ndarray) -> None:
        min_xy = np.maximum(outline.min(axis=0) - 1, 0).astype(int)
        max_xy = np.maximum(outline.max(axis=0) + 2, 0).astype(int)
        region = self.pixels[min_xy[1] : max_xy[1], min_xy[0] : max_xy[0]]
        if not region.size:
            return
        while texture.shape[1] > 1.8 * np.linalg.norm(corners[1] - corners[0]) + 4:
            texture = cv2.pyrDown(texture)
        source_corners = (SQUARE_CORNERS * (1, -1) + 1) / 2 * texture.shape[1::-1] - 0.5
        homography = cv2.getPerspectiveTransform(
            source_corners.astype(np.float32), (corners - min_xy - 0.5).astype(np.float32)
        )
        size_wh = region.shape[1::-1]
        warped = cv2.warpPerspective(texture, homography, size_wh, borderMode=cv2.BORDER_REPLICATE)
        mask = np.zeros(region.shape[:2], np.uint8)
        cv2.fillPoly(mask, [_to_fixed_point(outline - min_xy)], (1,), cv2.LINE_8, SUBPIXEL_BITS)
        cv2.copyTo(warped, mask, region)


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert to OpenCV's fixed-point coordinates, in which pixel centres are at integers."""
    return np.asarray(np.rint((points - 0.5).clip(-3e4, 3e4) * 2**SUBPIXEL_BITS), np.int32)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (np.sqrt((vectors**2).sum(axis=-1, keepdims=True)) + 1e-9))


def _compute_cross_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # np.cross is several times slower on arrays of this size.
    return np.asarray(a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]])
