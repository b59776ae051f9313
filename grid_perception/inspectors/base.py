"""The base class of the inspectors."""

from __future__ import annotations

from grid_perception.core.detections import Detections
from grid_perception.core.frame import Frame
from grid_perception.inference.backends import open_network
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.detector import Detector
from grid_perception.inspectors.close_up import CloseUpDetector


class Inspector:
    """Runs a bundle's detector once on the whole frame. Subclasses add stages.

    The constructor's arguments are described in `load_inspector`.

    Attributes:
        max_input_side: The largest long side, in pixels, at which inference runs on a whole photo,
            and hence the resolution at which photos are decoded. None means full resolution.
    """

    def __init__(
        self, bundle: Bundle, backend: str = "auto", threads: int = 1, min_score: float | None = None
    ) -> None:
        self.bundle = bundle
        self.task = bundle.manifest.task
        self.model_hash = bundle.model_hash
        self.networks = {
            name: open_network(bundle, name, backend, threads) for name in bundle.manifest.networks
        }
        self.detector = Detector(self.networks["detector"], bundle.manifest, min_score)
        self.class_names = self.detector.class_names
        self.max_input_side = bundle.manifest.long_side
        self._close_up_detector = None
        if bundle.manifest.close_up:
            self._close_up_detector = CloseUpDetector(self.networks["close_up"], bundle.manifest, min_score)

    @property
    def backend(self) -> str:
        """Return the name of the backend that currently runs the detector network."""
        return self.detector.network.backend

    def inspect(self, frame: Frame) -> Detections:
        """Return the detections in `frame`, with boxes in source pixels."""
        detections = self.run_main_detector(frame)
        if self._close_up_detector is None:
            return detections
        return self._close_up_detector.merge_detections(
            detections, self._close_up_detector.detect_frame(frame)
        )

    def run_main_detector(self, frame: Frame) -> Detections:
        """Return the detections in `frame` without those of the bundle's close-up network."""
        return self.detector.detect_frame(frame)
