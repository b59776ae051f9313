"""A network with one TensorRT engine per input shape, and a CPU fallback while an engine is built."""

from __future__ import annotations

import logging
import subprocess

import numpy as np

from grid_perception.core.arrays import Floats, Pixels
from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import Bundle
from grid_perception.inference.network import Network
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.self_test import SelfTest
from grid_perception.inference.tensorrt.engines import EngineBuildSpec
from grid_perception.inference.tensorrt.libraries import Gpu
from grid_perception.inference.tensorrt.runner import EngineRunner

_MAX_SHAPE_COUNT = 8  # limits the builds that a directory of differently sized photos can start
_logger = logging.getLogger(__name__)


class TensorRtNetwork:
    """Runs each input shape on `cpu_network` until that shape's engine is built and passes the self-test."""

    def __init__(self, gpu: Gpu, bundle: Bundle, name: str, cpu_network: Network) -> None:
        self._gpu = gpu
        self._bundle = bundle
        self._spec = bundle.get_network_spec(name)
        self._cpu_network = cpu_network
        self._runners: dict[tuple[int, ...], Network] = {}
        self._build_processes: dict[tuple[int, ...], subprocess.Popen[bytes]] = {}
        self._failure_message = ""
        self.backend = ""
        self._select_runner(self._spec.input_hwc)

    def run_batch(self, batch: Pixels) -> list[Floats]:
        """Return the output tensors for `batch`. A new input shape starts an engine build."""
        return self._select_runner(batch.shape[1:]).run_batch(batch)

    def wait_for_engines(self) -> None:
        """Wait for the running builds to finish, and load their engines.

        Raises:
            UserError: An engine failed to build, to load or to pass the self-test.
        """
        for shape_hwc, process in list(self._build_processes.items()):
            process.wait()
            self._select_runner(shape_hwc)
        if self._failure_message:
            raise UserError(self._failure_message)

    def _select_runner(self, shape_hwc: tuple[int, ...]) -> Network:
        """Return the engine runner for `shape_hwc` or else the CPU network, and update `backend`."""
        process = self._build_processes.get(shape_hwc)
        if process is not None and process.poll() is not None:
            self._finish_build(shape_hwc)
        elif shape_hwc not in self._runners and len(self._runners) < _MAX_SHAPE_COUNT:
            self._add_shape(shape_hwc)
        runner = self._runners.get(shape_hwc, self._cpu_network)
        if runner is not self._cpu_network:
            self.backend = runner.backend
        elif shape_hwc in self._build_processes:
            self.backend = f"{runner.backend} (tensorrt is building an engine)"
        else:
            self.backend = f"{runner.backend} ({self._failure_message or 'too many sizes'})"
        return runner

    def _add_shape(self, shape_hwc: tuple[int, ...]) -> None:
        """Load the cached engine for `shape_hwc`, or start building it."""
        try:
            self._runners[shape_hwc] = self._load_engine(shape_hwc)
        except (RuntimeError, OSError):
            self._runners[shape_hwc] = self._cpu_network
            self._build_processes[shape_hwc] = self._create_build_spec(shape_hwc).start_build()

    def _finish_build(self, shape_hwc: tuple[int, ...]) -> None:
        """Load the built engine for `shape_hwc`. If loading fails, inference at that shape uses the CPU."""
        del self._build_processes[shape_hwc]
        try:
            self._runners[shape_hwc] = self._load_engine(shape_hwc)
        except (RuntimeError, OSError) as error:
            height, width, _ = shape_hwc
            self._failure_message = f"no engine for {self._spec.float16.name} at {width}x{height}: {error}"
            _logger.error("%s; falling back to the CPU", self._failure_message)

    def _create_build_spec(self, shape_hwc: tuple[int, ...]) -> EngineBuildSpec:
        height, width, channel_count = shape_hwc
        return EngineBuildSpec(
            bundle_directory=self._bundle.directory,
            model=self._spec.float16,
            machine=self._gpu.describe_platform(),
            shape=(self._spec.max_batch, height, width, channel_count),
        )

    def _load_engine(self, shape_hwc: tuple[int, ...]) -> EngineRunner:
        build_spec = self._create_build_spec(shape_hwc)
        plan = build_spec.load_plan()
        if plan is None:
            raise RuntimeError("the build failed")
        try:
            runner = EngineRunner(self._gpu, plan, build_spec.shape)
            if not self._create_self_test(shape_hwc).is_passed_by(runner):
                raise RuntimeError("it fails the self-test")
        except RuntimeError:
            build_spec.cache_path.unlink()  # forces a rebuild
            raise
        return runner

    def _create_self_test(self, shape_hwc: tuple[int, ...]) -> SelfTest:
        """Tile the bundle's self-test image to `shape_hwc`, and compute the expected outputs on the CPU."""
        height, width, _ = shape_hwc
        stored_test = SelfTest.from_bytes(self._bundle.read_file(self._spec.self_test))
        tiled_batch = np.pad(stored_test.batch[:1], [(0, 0), (0, height), (0, width), (0, 0)], "wrap")
        batch = tiled_batch[:, :height, :width]
        reference_network = OnnxRuntimeNetwork(self._bundle.read_file(self._spec.float16), "float")
        return SelfTest(batch, reference_network.run_batch(batch), stored_test.is_ranked)
