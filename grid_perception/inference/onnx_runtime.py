"""The CPU backend, on ONNX Runtime."""

from __future__ import annotations

import cv2
import onnxruntime

from grid_perception.core.arrays import Floats, Pixels

onnxruntime.disable_telemetry_events()


class OnnxRuntimeNetwork:
    """Runs an ONNX model on the CPU.

    Args:
        model: The serialised ONNX model.
        precision: The label that `backend` reports, such as "int8".
        threads: The number of intra-op threads.
    """

    def __init__(self, model: bytes, precision: str, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Threads that busy-wait between frames would take CPU time from the other detectors.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # On x86 without VNNI, the fast int8 kernels overflow silently on weights of over seven bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0]
        self.backend = f"onnxruntime {precision}"

    def run_batch(self, batch: Pixels) -> list[Floats]:
        """Return the output tensors for a batch x height x width x channels input."""
        if batch.shape[3] == 3 and self._input.shape[3] == 4:
            # int8 models have an unused fourth channel, so that their first layer runs on the fast kernels.
            stacked_rows = cv2.cvtColor(batch.reshape(-1, *batch.shape[2:]), cv2.COLOR_BGR2BGRA)
            batch = stacked_rows.reshape(*batch.shape[:3], 4)  # type: ignore[assignment]
        outputs: list[Floats] = self._session.run(None, {self._input.name: batch})
        return outputs
