"""Depth-buffered rasterisation of quad meshes, and bounding box labels from the visible pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from grid_perception.synthetic.coco_writer import Label
from grid_perception.synthetic.hardware.meshes import Instance, Mesh
from grid_perception.synthetic.rendering.depth_buffer import SAMPLE_PITCH_PX, DepthBuffer
from grid_perception.synthetic.rendering.view import View

# An instance that is below any of these minimums is labelled as an ignore region.
MIN_UNOCCLUDED_FRACTION = 0.45  # of its area inside the frame
MIN_IN_FRAME_FRACTIONS = {"fuse_closed": 0.8, "fuse_open": 0.8, "insulator": 0.05, "cross_arm": 0.15}
DEFAULT_MIN_IN_FRAME_FRACTION = 0.5
MIN_BOX_LENGTH_PX = 8
# The real datasets annotate damage with loose boxes.
BOX_MARGINS_PX = {"insulator_broken": 2.0, "insulator_flashover": 1.0}

_NEAR_PLANE_MM = 100
# The sample counts along a quad's edge are quantised, so that quads can be sampled in a few batches.
_SAMPLE_COUNTS = np.unique(np.rint(1.35 ** np.arange(24))).astype(int)
# A depth buffer key holds, from the high bits down: reversed depth, quad index, and v and u within the quad.
_UV_BITS, _QUAD_BITS, _DEPTH_BITS = 8, 22, 23
_QUAD_SHIFT = 2 * _UV_BITS
_DEPTH_SHIFT = _QUAD_SHIFT + _QUAD_BITS


class MeshBatch:
    """A sequence of meshes concatenated into shared vertex and quad arrays."""

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self.meshes = meshes
        vertex_offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
        self.vertices = np.concatenate([mesh.vertices for mesh in meshes]).astype(np.float32)
        self.quads = np.concatenate([mesh.quads + offset for mesh, offset in zip(meshes, vertex_offsets)])
        self.quad_mesh_indices = np.repeat(np.arange(len(meshes)), [len(mesh.quads) for mesh in meshes])
        self.vertex_colours = np.concatenate([_get_vertex_colours(mesh) for mesh in meshes])
        first, second, third, fourth = self.vertices.take(self.quads.T, axis=0)
        self.quad_centres = (first + second + third + fourth) / 4
        # Each is along its quad's normal, with a length proportional to the quad's area.
        self.area_vectors = np.cross(third - first, fourth - second)

    def compute_vertex_normals(self) -> np.ndarray:
        """Return area-weighted unit normals, of shape `(3, vertices)`."""
        sums = np.array(
            [
                np.bincount(self.quads.ravel(), component.repeat(4), len(self.vertices))
                for component in self.area_vectors.T
            ]
        )
        return sums / (np.linalg.norm(sums, axis=0) + 1e-9)


class Rasterization:
    """The depth buffer of a mesh batch in one view.

    Attributes:
        keys: The depth buffer key of each pixel in row-major order, or 0 for the background.
        covered_pixels: The flat indices of the pixels that show a mesh.
        visible_quads: The index of the quad at each of `covered_pixels`.
    """

    def __init__(self, batch: MeshBatch, view: View) -> None:
        self.batch = batch
        self.view = view
        offsets = batch.vertices - view.position
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        self._far_distance = distances.max() + 1
        # Negative for back faces.
        self._projected_areas = np.einsum("ij,ij->i", batch.area_vectors, view.position - batch.quad_centres)
        is_beyond_near_plane = offsets @ -view.position / np.linalg.norm(view.position) > _NEAR_PLANE_MM
        x, y = (view.project(batch.vertices) - np.divide(view.size_wh, 2)).T
        reversed_depths = (1 - distances / self._far_distance) * 2**_DEPTH_BITS + 1
        is_drawn = (self._projected_areas > 0) & is_beyond_near_plane[batch.quads.T].all(axis=0)
        projected_vertices = np.array([x, y, reversed_depths], np.float32)
        self.keys = self._splat_quads(projected_vertices, np.flatnonzero(is_drawn)).ravel()
        self.covered_pixels = np.flatnonzero(self.keys != 0)
        self._covered_keys = self.keys[self.covered_pixels]
        self.visible_quads = (self._covered_keys >> _QUAD_SHIFT) & (2**_QUAD_BITS - 1)

    def interpolate_attributes(self, vertex_attributes: np.ndarray) -> np.ndarray:
        """Interpolate `(channels, vertices)` attributes bilinearly to `(channels, covered pixels)`."""
        v, u = (
            ((self._covered_keys >> shift).astype(np.uint8) + np.float32(0.5)) / 2**_UV_BITS
            for shift in (_UV_BITS, 0)
        )
        vertex_rows = np.ascontiguousarray(vertex_attributes.T, np.float32)
        corners = vertex_rows.take(self.batch.quads.take(self.visible_quads, axis=0), axis=0)
        weights = np.ascontiguousarray(_compute_bilinear_weights(v, u).T)
        return np.ascontiguousarray(np.einsum("pc,pcv->pv", weights, corners).T)

    def compute_depth_margins_mm(self, points: np.ndarray, jitter_px: np.ndarray) -> np.ndarray:
        """Return the distance by which each point is in front of the depth buffer, negative if occluded.

        Args:
            points: World coordinates, of shape `(N, 3)`.
            jitter_px: Offsets added to the projected points before the lookup, of shape `(N, 2)`.
        """
        pixel_indices, is_in_frame = self._to_pixel_indices(self.view.project(points) + jitter_px)
        reversed_depths = (self.keys[pixel_indices] >> _DEPTH_SHIFT) * is_in_frame
        offsets = points - self.view.position
        surface_distances = (1 - reversed_depths / 2**_DEPTH_BITS) * self._far_distance
        return surface_distances - np.sqrt(np.einsum("ij,ij->i", offsets, offsets))

    def compute_labels(self, supersampling: float = 1) -> list[Label]:
        """Return the bounding box of each instance's visible pixels.

        An instance that is too truncated, occluded or small is an ignore region. One with no visible
        pixel has no label.

        Args:
            supersampling: The view's size divided by the size of the image that the boxes refer to.
        """
        batch = self.batch
        # The extra last entry of each mask stands for the background, whose mesh index is -1.
        mask_length = len(batch.meshes) + 1
        mesh_masks: dict[Instance, np.ndarray] = defaultdict(lambda: np.zeros(mask_length, bool))
        for mesh_index, mesh in enumerate(batch.meshes):
            for instance in mesh.instances:
                mesh_masks[instance][mesh_index] = True
        visible_meshes = batch.quad_mesh_indices[self.visible_quads]
        pixel_mesh_indices = np.full(len(self.keys), -1, np.int16)
        pixel_mesh_indices[self.covered_pixels] = visible_meshes
        is_mesh_visible = np.bincount(visible_meshes, minlength=mask_length) > 0
        centre_pixels, is_in_frame = self._to_pixel_indices(self.view.project(batch.quad_centres))
        max_xyxy = np.tile(self.view.size_wh, 2) / supersampling

        labels = []
        for instance, mesh_mask in mesh_masks.items():
            if not (mesh_mask & is_mesh_visible).any():
                continue
            rows, columns = np.divmod(self.covered_pixels[mesh_mask[visible_meshes]], self.view.size_wh[0])
            xyxy = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / supersampling
            quads = np.flatnonzero(mesh_mask[batch.quad_mesh_indices])
            areas = self._projected_areas[quads].clip(0)
            in_frame_area = areas @ is_in_frame[quads]
            unoccluded_area = areas @ (
                is_in_frame[quads] & mesh_mask[pixel_mesh_indices[centre_pixels[quads]]]
            )
            min_in_frame = MIN_IN_FRAME_FRACTIONS.get(instance.class_name, DEFAULT_MIN_IN_FRAME_FRACTION)
            is_ignored = (
                in_frame_area < min_in_frame * areas.sum()
                or unoccluded_area < MIN_UNOCCLUDED_FRACTION * in_frame_area
                or (xyxy[2:] - xyxy[:2]).max() < MIN_BOX_LENGTH_PX
            )
            margin = BOX_MARGINS_PX.get(instance.class_name, 0)
            xyxy = (xyxy + np.repeat((-margin, margin), 2)).clip(0, max_xyxy)
            labels.append(
                Label(instance.class_name, xyxy.tolist(), bool(is_ignored), {"style": instance.style})
            )
        return labels

    def _to_pixel_indices(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat pixel index of each point, 0 if outside the frame, and a mask of those inside."""
        x, y = xy.T
        width, height = self.view.size_wh
        is_in_frame = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return (y.astype(int) * width + x.astype(int)) * is_in_frame, is_in_frame

    def _splat_quads(self, projected_vertices: np.ndarray, quads: np.ndarray) -> np.ndarray:
        """Sample each of `quads` on a regular grid into a depth buffer, and return the buffer's keys."""
        # The axes are (x, y, reversed depth), corner and quad.
        corners = projected_vertices.take(self.batch.quads[quads].T, axis=1)
        half_size = np.divide(self.view.size_wh, 2)[:, None]
        is_in_frame = ((corners[:2].min(axis=1) < half_size) & (corners[:2].max(axis=1) > -half_size)).all(
            axis=0
        )
        corners, quads = corners[..., is_in_frame], quads[is_in_frame]
        edge_lengths = np.hypot(*(corners[:2] - corners[:2, [1, 2, 3, 0]])) / SAMPLE_PITCH_PX
        count_indices = np.searchsorted(_SAMPLE_COUNTS[:-1], np.maximum(edge_lengths[:2], edge_lengths[2:]))
        group_ids = (count_indices[0] * len(_SAMPLE_COUNTS) + count_indices[1]).astype(np.int16)
        order = np.argsort(group_ids, kind="stable")
        buffer = DepthBuffer(self.view.size_wh)
        for group in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1):
            if len(group) == 0:
                continue
            row_count, column_count = _SAMPLE_COUNTS[count_indices[:, group[0]]]
            rows, columns = np.divmod(np.arange(row_count * column_count, dtype=np.float32), column_count)
            v, u = (rows + 0.5) / row_count, (columns + 0.5) / column_count
            x, y, reversed_depths = corners[..., group].transpose(0, 2, 1) @ _compute_bilinear_weights(v, u)
            keys = reversed_depths.astype(np.int64) << _DEPTH_SHIFT
            keys |= quads[group, None] << _QUAD_SHIFT
            keys |= ((v * 2**_UV_BITS).astype(int) << _UV_BITS) | (u * 2**_UV_BITS).astype(int)
            buffer.add_samples(x, y, keys)
        return buffer.keys


def _get_vertex_colours(mesh: Mesh) -> np.ndarray:
    if mesh.vertex_colours is None:
        return np.broadcast_to(mesh.material.colour, (len(mesh.vertices), 3))
    return mesh.vertex_colours


def _compute_bilinear_weights(v: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Return the `(4, N)` weights of a quad's corners at the coordinates `v` and `u`, each in [0, 1]."""
    product = v * u
    return np.array([1 - v - u + product, v - product, product, u - product], np.float32)
