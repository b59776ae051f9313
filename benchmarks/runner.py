"""A subprocess that times workloads, either in this package's environment or in the peers'.

Usage: runner.py THREADS [MODEL]. With an Ultralytics MODEL, it runs the peer's implementation.

Each line of standard input is a JSON list: the workload kind, the comma-separated tasks, the input path,
and whether to time the workload or only prepare it. Each gets one line of output: empty after preparation,
and otherwise the seconds per item, the mean number of busy cores and the peak memory in kilobytes.

The kinds are "frames" (decoded images), "video" (the same, with stamps at 30 Hz), "strands" (large photos),
"directory" and "multi_scale" (the `detect` command, against single-pass and sliced inference)
and "bag" (the `replay` command).
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Iterator

import cv2
import numpy as np

Workload = Callable[[], int]  # returns the number of items processed
_FRAME_INPUT_HW = (384, 640)
_WINDOW_SIZE_PX = 1024


def prepare_own_workload(thread_count: int, kind: str, tasks: str, path: Path) -> Workload:
    """Return a warmed-up workload that processes `path` with this package."""
    from grid_perception.core.frame import Frame
    from grid_perception.inspectors import load_inspector
    from grid_perception.sources.photos import read_photo

    if kind in ("directory", "multi_scale"):
        return _prepare_command(len(_list_photos(path)), "detect", tasks, path, "--threads", thread_count)
    if kind == "bag":
        profile_path = path.with_name("profile.yaml")
        profile_path.write_text(f"detectors: [{tasks}]")
        options = [
            "--profile",
            profile_path,
            "--data-dir",
            path.with_name("journal"),
            "--threads",
            thread_count,
        ]
        return _prepare_command(len(list(_read_bag_jpegs(path))), "replay", path, *options)
    inspector = load_inspector(tasks, threads=thread_count)
    images = _read_images(path)
    inspector.inspect(Frame(images[0]))
    if kind == "frames":
        return lambda: len([inspector.inspect(Frame(pixels)) for pixels in images])
    if kind == "video":
        stamps_ns = itertools.count(0, 10**9 // 30)
        return lambda: len([inspector.inspect(Frame(pixels, next(stamps_ns))) for pixels in images])
    return lambda: len([inspector.inspect(read_photo(photo_path)) for photo_path in _list_photos(path)])


def _prepare_command(item_count: int, *command: object) -> Workload:
    """Return a workload that runs a CLI command in process. It includes model loading, but not imports."""
    from grid_perception.cli import build_app

    arguments = list(map(str, command))

    def run_command() -> int:
        exit_code = build_app(arguments)(arguments, standalone_mode=False)
        assert not exit_code, f"{arguments} exited with code {exit_code}"
        return item_count

    run_command()
    return run_command


def prepare_peer_workload(model_path: str, thread_count: int, kind: str, tasks: str, path: Path) -> Workload:
    """Return a warmed-up workload that processes `path` with one Ultralytics network for each of `tasks`."""
    import torch
    from ultralytics import YOLO

    input_size = _WINDOW_SIZE_PX if kind == "strands" else _FRAME_INPUT_HW
    networks = [YOLO(model_path, task="detect") for _ in tasks.split(",")]

    def predict_image(pixels: np.ndarray) -> object:
        return [network.predict(pixels, imgsz=input_size, verbose=False) for network in networks]

    predict_image(np.zeros((1080, 1920, 3), np.uint8))
    torch.set_num_threads(thread_count)  # after the first prediction, which overrides the thread count
    if kind in ("frames", "video"):
        images = _read_images(path)
        predict_image(images[0])
        return lambda: len([predict_image(pixels) for pixels in images])
    if kind == "strands":
        predict_slices = _create_sliced_predictor(networks[0], _WINDOW_SIZE_PX)
        window_hw = _WINDOW_SIZE_PX, _WINDOW_SIZE_PX
        return lambda: len(
            [predict_slices(str(photo_path), window_hw, 0.5) for photo_path in _list_photos(path)]
        )
    run_inference = _create_quadrant_predictor(networks[0]) if kind == "multi_scale" else predict_image

    def process_jpegs() -> int:
        """Decode in a thread pool, as this package does, since Ultralytics alone would decode serially."""
        if kind == "bag":
            jpegs = _read_bag_jpegs(path)
        else:
            jpegs = (np.fromfile(photo_path, np.uint8) for photo_path in _list_photos(path))
        item_count = 0
        with ThreadPoolExecutor(thread_count) as pool:
            for pixels in pool.map(_decode_jpeg, jpegs):
                run_inference(pixels)
                item_count += 1
        return item_count

    return process_jpegs


def _create_sliced_predictor(network: Any, input_size: object) -> Callable[..., object]:
    """Return a function that runs `network` on an image through SAHI's sliced inference."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model=network, image_size=input_size, device="cpu"
    )

    def predict_slices(
        image: str | np.ndarray, window_hw: tuple[int, int], overlap: float, include_full_image: bool = False
    ) -> object:
        return get_sliced_prediction(
            image, model, *window_hw, overlap, overlap, perform_standard_pred=include_full_image, verbose=0
        )

    return predict_slices


def _create_quadrant_predictor(network: Any) -> Callable[[np.ndarray], object]:
    """Return a SAHI predictor for the full image and its four quadrants.

    This is the cheapest slicing that matches the highest resolution of this package's multi-scale inference.
    """
    predict_slices = _create_sliced_predictor(network, _FRAME_INPUT_HW)
    height, width = _FRAME_INPUT_HW

    def predict_quadrants(pixels: np.ndarray) -> object:
        # Downscale first, because SAHI copies its input several times.
        rgb = cv2.cvtColor(cv2.resize(pixels, (2 * width, 2 * height)), cv2.COLOR_BGR2RGB)
        return predict_slices(rgb, _FRAME_INPUT_HW, 0, include_full_image=True)

    return predict_quadrants


def _list_photos(directory: Path) -> list[Path]:
    return sorted(directory.iterdir())


def _read_images(directory: Path) -> list[np.ndarray]:
    return [_decode_jpeg(np.fromfile(photo_path, np.uint8)) for photo_path in _list_photos(directory)]


def _decode_jpeg(jpeg: np.ndarray) -> np.ndarray:
    pixels = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert pixels is not None, "an input image cannot be decoded"
    return pixels


def _read_bag_jpegs(bag_path: Path) -> Iterator[np.ndarray]:
    from rosbags.highlevel import AnyReader

    with AnyReader([bag_path]) as reader:
        for connection, _, payload in reader.messages():
            message: Any = reader.deserialize(payload, connection.msgtype)
            yield message.data


def main(thread_count: int, model_path: str = "") -> None:
    """Serve requests from standard input until it is closed."""
    # Commands and peers print their results, so responses use a duplicate of standard output.
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    prepare_workload: Callable[..., Workload] = prepare_own_workload
    if model_path:
        prepare_workload = functools.partial(prepare_peer_workload, model_path)
        sys.path += os.environ["PARENT_SYS_PATH"].split(os.pathsep)  # The peers' environment lacks rosbags.
    get_workload = functools.lru_cache(maxsize=1)(prepare_workload)
    for line in sys.stdin:
        kind, tasks, path, is_timed = json.loads(line)
        run_workload = get_workload(thread_count, kind, tasks, Path(path))
        if not is_timed:
            print(file=responses, flush=True)
            continue
        cv2.setNumThreads(thread_count)
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        item_count = run_workload()
        elapsed_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
        peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        print(elapsed_s / item_count, cpu_s / elapsed_s, peak_kb, file=responses, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
