"""Building and caching of TensorRT engines. Run as a module, it builds the engine in its JSON argument."""

from __future__ import annotations

import atexit
import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Tuple

from pydantic import BaseModel

from grid_perception.core.cache import get_cache_directory
from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import read_bundle_file
from grid_perception.inference.manifest import StoredFile
from grid_perception.inference.tensorrt.libraries import import_tensorrt

_DIGEST_BYTES = hashlib.sha256().digest_size


class EngineBuildSpec(BaseModel):
    """Specifies one engine: a model at one input shape, for one TensorRT version and GPU.

    The names and values of the fields other than `bundle_directory` form the cache key.
    """

    bundle_directory: Path
    model: StoredFile
    machine: str  # from Gpu.describe_platform
    shape: Tuple[int, int, int, int]  # maximum batch size, height, width, channels
    builder_revision: int = 2  # increment it when `build_plan` changes, to invalidate cached engines

    @property
    def cache_path(self) -> Path:
        """Return the path of the engine's file in the cache."""
        key = hashlib.sha256(self.model_dump_json(exclude={"bundle_directory"}).encode()).hexdigest()
        return get_cache_directory("engines") / f"{key[:24]}.engine"

    def load_plan(self) -> bytes | None:
        """Return the cached serialised engine, or None if it is missing or fails its checksum."""
        content = self.cache_path.read_bytes() if self.cache_path.exists() else b""
        digest, plan = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        # TensorRT may crash on a corrupt plan.
        return plan if hashlib.sha256(plan).digest() == digest else None

    def save_plan(self, plan: bytes) -> None:
        """Write the serialised engine `plan` to the cache atomically, prefixed with its SHA-256."""
        temporary_path = self.cache_path.with_name("unfinished")
        temporary_path.write_bytes(hashlib.sha256(plan).digest() + plan)
        temporary_path.replace(self.cache_path)

    def build_engine(self) -> None:
        """Build and cache the engine, unless it is cached already."""
        self.cache_path.parent.mkdir(parents=True, exist_ok=True)
        # The lock allows one build at a time, since each needs gigabytes of memory.
        with self.cache_path.with_name("lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if self.load_plan() is None:
                tensorrt = import_tensorrt()
                model = read_bundle_file(self.bundle_directory, self.model)
                self.save_plan(build_plan(tensorrt, model, self.shape))

    def start_build(self) -> subprocess.Popen[bytes]:
        """Start `build_engine` in a subprocess, since it takes minutes and a thread cannot be cancelled."""
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, self.model_dump_json()],
            stdout=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Only the parent receives SIGINT, and it kills the build on exit.
        )
        atexit.register(process.kill)
        return process


def build_plan(tensorrt: Any, model: bytes, shape: tuple[int, int, int, int]) -> bytes:
    """Build a serialised FP16 engine from an ONNX model.

    Args:
        tensorrt: The `tensorrt` or `tensorrt_rtx` module.
        model: The serialised ONNX model.
        shape: The maximum batch size, and the height, width and channel count of the input.

    Raises:
        UserError: TensorRT cannot parse the model or build the engine.
    """
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    # TensorRT 8 needs the explicit batch flag; later versions support only that mode.
    explicit_batch = getattr(tensorrt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise UserError(f"TensorRT cannot read the model: {parser.get_error(0)}")
    config = builder.create_builder_config()
    if hasattr(tensorrt.BuilderFlag, "FP16"):  # Versions without the flag use the model's own types.
        config.set_flag(tensorrt.BuilderFlag.FP16)
        _constrain_float32_layers(tensorrt, network, config)
    profile = builder.create_optimization_profile()
    profile.set_shape(network.get_input(0).name, (1, *shape[1:]), shape, shape)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UserError("TensorRT could not build the engine; see its log above")
    return bytes(plan)


def _constrain_float32_layers(tensorrt: Any, network: Any, config: Any) -> None:
    """Keep the model's float32 layers in float32, since the FP16 flag lets TensorRT convert any layer.

    FP16 is too coarse for box coordinates, and logits approach its maximum of 65,504.
    """
    config.set_flag(tensorrt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    for layer in map(network.get_layer, range(network.num_layers)):
        for index in range(layer.num_outputs):
            if layer.get_output(index).dtype != tensorrt.float32:
                continue
            layer.set_output_type(index, tensorrt.float32)
            # A layer that reads integers, such as a cast of a shape, has no floating-point precision to set.
            if layer.num_inputs == 0 or layer.get_input(0).dtype in (tensorrt.float32, tensorrt.float16):
                layer.precision = tensorrt.float32


if __name__ == "__main__":
    try:
        EngineBuildSpec.model_validate_json(sys.argv[1]).build_engine()
    except (UserError, OSError) as error:
        sys.exit(f"engine build: {error}")
