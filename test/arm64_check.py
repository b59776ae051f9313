"""Runs the self-tests of the shipped networks. scripts/test-arm64 starts this under qemu."""

import platform
import sys

import onnxruntime

from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.self_test import SelfTest
from grid_perception.inspectors import TASKS


def run_self_tests():
    """Print the result of each network in each precision, and return the number of failures."""
    failure_count = 0
    for task in TASKS:
        bundle = Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task)
        for spec in bundle.manifest.get_all_networks().values():
            self_test = SelfTest.from_bytes(bundle.read_file(spec.self_test))
            for file in (spec.int8, spec.float16):
                has_passed = self_test.is_passed_by(OnnxRuntimeNetwork(bundle.read_file(file), ""))
                print(f"{'pass' if has_passed else 'FAIL'} {task}/{file.name}", flush=True)
                failure_count += not has_passed
    return failure_count


if __name__ == "__main__":
    print(f"ONNX Runtime {onnxruntime.__version__} on {platform.machine()}", flush=True)
    sys.exit(run_self_tests() > 0)
