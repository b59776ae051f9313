"""A fine-tuned detector and its inherited detectors, behind one Network interface."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.inference.network import Network


class CompositeNetwork:
    """Runs several detector networks, and concatenates their candidate boxes.

    Args:
        detectors: Each network with the class name of each of its score channels. None discards a channel.
        class_names: The classes of the combined scores.
    """

    def __init__(
        self, detectors: Sequence[tuple[Network, Sequence[str | None]]], class_names: list[str]
    ) -> None:
        self._networks = [network for network, _ in detectors]
        # Each 0/1 matrix maps the score channels of one network to `class_names`.
        self._class_matrices = [
            np.array([[name == channel for channel in channel_names] for name in class_names], np.float32)
            for _, channel_names in detectors
        ]

    @property
    def backend(self) -> str:
        """Return the distinct backends of the networks, joined by "and"."""
        return " and ".join(dict.fromkeys(network.backend for network in self._networks))

    def run_batch(self, batch: Pixels) -> list[Floats]:
        """Return the scores (batch x classes x N) and xyxy (batch x 4 x N) of all networks' candidates."""
        all_scores, all_xyxy = [], []
        for network, class_matrix in zip(self._networks, self._class_matrices):
            scores, xyxy = network.run_batch(batch)
            all_scores.append(class_matrix @ scores)
            all_xyxy.append(xyxy)
        return [np.concatenate(all_scores, axis=2), np.concatenate(all_xyxy, axis=2)]
