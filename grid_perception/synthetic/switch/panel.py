"""The panel model, its rendering, and the ground truth of each switch in a view."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from grid_perception.synthetic.rendering.outlines import make_rotation_matrix
from grid_perception.synthetic.rendering.sampling import generate_smooth_noise
from grid_perception.synthetic.rendering.view import View
from grid_perception.synthetic.switch.fittings import build_tag
from grid_perception.synthetic.switch.rasteriser import Canvas, Lighting
from grid_perception.synthetic.switch.solids import Part
from grid_perception.synthetic.switch.switches import Switch


@dataclass(frozen=True, eq=False)
class MountedSwitch:
    """A switch with its position on a panel and its handle angle."""

    switch: Switch
    position_mm: tuple[float, float]
    angle_deg: float  # counter-clockwise from +x
    is_occluded: bool = False  # by a tag in front of the handle


@dataclass(frozen=True, eq=False)
class SwitchGroundTruth:
    """The geometry of a mounted switch in one view, in pixels. Points may lie outside the image."""

    mounted: MountedSwitch
    silhouette: np.ndarray  # N x 2: the convex hull of the mount and the handle
    xyxy: np.ndarray  # the box of the silhouette clipped to the image; zeros if it is outside
    handle_axis: np.ndarray  # 2 x 2: the handle's tail and tip
    plate_corners: np.ndarray  # 4 x 2, clockwise from the top left
    panel_axes: np.ndarray  # 2 x 2: the Jacobian from panel millimetres to pixels, at the handle
    visible_fraction: float  # of the handle's length that is inside the image
    off_axis_deg: float

    @property
    def image_angle_deg(self) -> float:
        """The handle's angle in the image, counter-clockwise from +x, from 0 to 360."""
        dx, dy = self.handle_axis[1] - self.handle_axis[0]
        return float(np.degrees(np.arctan2(-dy, dx)) % 360)


@dataclass(frozen=True, eq=False)
class Panel:
    """A cabinet front in the plane z = 0, with its switches, fittings, markings and lighting."""

    colour: np.ndarray
    lighting: Lighting
    switches: list[MountedSwitch]
    fittings: list[tuple[Part, tuple[float, float]]] = field(default_factory=list)  # part, position
    markings: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # outline, colour
    outline_mm: np.ndarray | None = None  # None: unbounded; empty: the cabinet is not drawn
    noise_amplitude: float = 0.01  # of the surface's relative brightness
    reflectance: float = 0.0  # of a glass door, which reflects the background

    def replace_switch(self, index: int, angle_deg: float | None = None, is_occluded: bool = False) -> Panel:
        """Return a copy of the panel in which the switch at ``index`` is rotated or occluded.

        An ``angle_deg`` of None keeps the switch's current angle.
        """
        switches = list(self.switches)
        if angle_deg is None:
            angle_deg = switches[index].angle_deg
        switches[index] = replace(switches[index], angle_deg=angle_deg, is_occluded=is_occluded)
        return replace(self, switches=switches)

    def render(
        self, view: View, background: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[SwitchGroundTruth]]:
        """Render the panel without camera effects.

        Args:
            view: The camera.
            background: A BGR uint8 image of size ``view.size_wh``; None for black.

        Returns:
            The BGR uint8 image, and the ground truth of each switch in the order of ``switches``.
        """
        canvas = self._render_cabinet(view, background)
        for part, position_mm in self.fittings:
            canvas.draw_part(part, position_mm)
        ground_truths = []
        for mounted in self.switches:
            vertices = canvas.draw_part(mounted.switch.part, mounted.position_mm, mounted.angle_deg)
            ground_truths.append(_compute_ground_truth(mounted, view, vertices))
        for mounted in self.switches:
            if mounted.is_occluded:
                _draw_occluding_tag(canvas, mounted)
        pixels = canvas.pixels
        if self.reflectance and background is not None:
            reflection = cv2.blur(cv2.flip(background, 1), (5, 5))
            pixels = cv2.addWeighted(pixels, 1 - self.reflectance, reflection, 1.2 * self.reflectance, 0)
        return pixels, ground_truths

    def _render_cabinet(self, view: View, background: np.ndarray | None) -> Canvas:
        width, height = view.size_wh
        pixels = np.zeros((height, width, 3), np.uint8) if background is None else background.copy()
        canvas = Canvas(pixels, view, self.lighting)
        if self.outline_mm is None:
            cv2.rectangle(pixels, (0, 0), view.size_wh, self.colour.tolist(), cv2.FILLED)
        elif len(self.outline_mm):
            canvas.fill_polygon(self.outline_mm, self.colour)
        for outline, colour in self.markings:
            canvas.fill_polygon(outline, colour)
        rng = np.random.default_rng(int(self.colour.sum() * 1000))
        noise = generate_smooth_noise(rng, (128, 128), 5) + 0.6 * generate_smooth_noise(rng, (128, 128), 96)
        gain = cv2.resize(cv2.convertScaleAbs(128 + 128 * self.noise_amplitude * noise), view.size_wh)
        canvas.pixels = cv2.multiply(pixels, cv2.cvtColor(gain, cv2.COLOR_GRAY2BGR), scale=1 / 128)
        return canvas


def compute_intersection_box(silhouette: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the xyxy box of the intersection of two convex polygons, or zeros if it is empty."""
    area, intersection = cv2.intersectConvexConvex(silhouette.astype(np.float32), region.astype(np.float32))
    if area <= 0:
        return np.zeros(4)
    return np.concatenate([intersection.min(axis=(0, 1)), intersection.max(axis=(0, 1))])


def compute_fraction_inside(segment: np.ndarray, region: np.ndarray) -> float:
    """Return the fraction of the line ``segment`` (2 x 2) that is inside the polygon ``region``."""
    polygon = region.astype(np.float32)
    points = np.linspace(segment[0], segment[1], 20).tolist()
    return sum(cv2.pointPolygonTest(polygon, point, False) >= 0 for point in points) / len(points)


def is_plate_covered_by_tag(handle_axis: np.ndarray, plate_corners: np.ndarray) -> bool:
    """Return whether a tag large enough to occlude the handle also occludes the face plate."""
    handle_length = np.linalg.norm(handle_axis[1] - handle_axis[0])
    return bool(handle_length > 0.8 * np.ptp(plate_corners, axis=0).max())


def _compute_handle_axis_mm(mounted: MountedSwitch) -> np.ndarray:
    axis_mm = mounted.switch.handle.axis_mm.copy()
    axis_mm[:, :2] = axis_mm[:, :2] @ make_rotation_matrix(mounted.angle_deg).T + mounted.position_mm
    return axis_mm


def _compute_ground_truth(mounted: MountedSwitch, view: View, vertices: np.ndarray) -> SwitchGroundTruth:
    width, height = view.size_wh
    image_corners = np.array([[0, 0], [width, 0], [width, height], [0, height]])
    silhouette = cv2.convexHull(vertices.astype(np.float32))[:, 0]
    axis_mm = _compute_handle_axis_mm(mounted)
    centre_mm = axis_mm.mean(axis=0)
    handle_axis = view.project(axis_mm)
    return SwitchGroundTruth(
        mounted=mounted,
        silhouette=silhouette,
        xyxy=compute_intersection_box(silhouette, image_corners),
        handle_axis=handle_axis,
        plate_corners=view.project(mounted.switch.plate_corners_mm + np.array([*mounted.position_mm, 0])),
        panel_axes=(view.project(centre_mm + np.eye(3)[:2]) - view.project(centre_mm)).T,
        visible_fraction=compute_fraction_inside(handle_axis, image_corners),
        off_axis_deg=view.compute_off_axis_deg(centre_mm),
    )


def _draw_occluding_tag(canvas: Canvas, mounted: MountedSwitch) -> None:
    axis_mm = _compute_handle_axis_mm(mounted)
    half_side_mm = 0.5 * np.abs(axis_mm[1] - axis_mm[0]).max() + 4
    tag = build_tag(np.random.default_rng(int(half_side_mm * 1000)), half_side_mm)
    centre_mm = axis_mm.mean(axis=0)
    to_camera = canvas.view.position - centre_mm
    x, y, _ = centre_mm + to_camera * (tag.base[0].top_z - centre_mm[2]) / to_camera[2]
    canvas.draw_part(tag, (x, y))
