"""Compare a live 1080p H.264 topic with PyAV's own decoding, and reading a video with OpenCV's reader.

Run `python -m benchmarks.video_decoding`. The camera is another process, so its CPU time is not counted.
"""

from __future__ import annotations

import array
import multiprocessing
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Callable, Iterator

import av
import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage

from benchmarks import tables
from grid_perception.core.heap import configure_heap_retention
from grid_perception.deployment.dds_isolation import isolate_dds_domain
from grid_perception.nodes.camera import ReceivedImage, open_feed
from grid_perception.nodes.process import spin_background_node
from grid_perception.sources import read_frames

_FRAME_RATE_HZ = 30
_FRAME_COUNT = 60
_BIT_RATE = 8_000_000
_ROUND_COUNT = 3
_DISCOVERY_DELAY_S = 1.0
_TOPIC = "/camera/h264"


def write_video(path: Path) -> list[bytes]:
    """Write a 1080p pan over a texture as a raw H.264 stream, and return its packets."""
    noise = np.random.default_rng(0).integers(0, 256, (150, 290, 3), np.uint8)
    texture = cv2.resize(noise, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    packets = []
    with av.open(str(path), "w") as container:
        options = {"preset": "superfast", "tune": "zerolatency", "g": str(_FRAME_RATE_HZ), "threads": "1"}
        stream = container.add_stream("libx264", rate=_FRAME_RATE_HZ, options=options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = 1920, 1080, _BIT_RATE
        for index in range(_FRAME_COUNT):
            pixels = np.ascontiguousarray(texture[index : index + 1080, 5 * index : 5 * index + 1920])
            for packet in stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")):
                packets.append(bytes(packet))
                container.mux(packet)
    return packets


def pace_packets(packets: list[bytes]) -> Iterator[bytes]:
    """Yield `packets` at the camera's frame rate."""
    for data in packets:
        time.sleep(1 / _FRAME_RATE_HZ)
        yield data


def publish_packets(packets: list[bytes], start_event: Any) -> None:
    """Publish `packets` each time `start_event` is set. They fit the subscriber's queue, so none is lost."""
    with spin_background_node("camera") as node:
        publisher = node.create_publisher(CompressedImage, _TOPIC, _FRAME_COUNT)
        while start_event.wait():
            start_event.clear()
            while not publisher.get_subscription_count():
                time.sleep(0.1)
            time.sleep(_DISCOVERY_DELAY_S)
            for data in pace_packets(packets):
                publisher.publish(CompressedImage(format="h264", data=array.array("B", data)))


def measure_pyav_ms(packets: list[bytes], convert_to_bgr: bool) -> float:
    """Return the CPU time per frame of a plain PyAV loop at the camera's frame rate."""
    context: Any = av.CodecContext.create("h264", "r")
    context.thread_type = "SLICE"
    start_s = 0.0
    for index, data in enumerate(pace_packets(packets)):
        for frame in context.decode(av.Packet(data)):
            if convert_to_bgr:
                frame.to_ndarray(format="bgr24")
        if index == 0:  # The first frame pays for allocations.
            start_s = time.process_time()
    return (time.process_time() - start_s) * 1e3 / (_FRAME_COUNT - 1)


def measure_topic_ms(start_event: Any, convert_to_bgr: bool) -> float:
    """Return the CPU time per frame of this process while it receives the topic, DDS and rclpy included."""
    cpu_times_s = []
    is_complete = threading.Event()

    def record_image(image: ReceivedImage) -> None:
        if convert_to_bgr:
            image.decode_frame()
        cpu_times_s.append(time.process_time())
        if len(cpu_times_s) == _FRAME_COUNT:
            is_complete.set()

    with spin_background_node("subscriber") as node:
        feed = open_feed(node, _TOPIC)
        feed.listeners.append(record_image)
        start_event.set()
        has_frames = is_complete.wait(120)
        feed.close()
    if not has_frames:
        raise TimeoutError(feed.no_frames_reason)
    return (cpu_times_s[-1] - cpu_times_s[0]) * 1e3 / (_FRAME_COUNT - 1)


def read_with_opencv(path: Path) -> Iterator[Any]:
    """Yield the BGR frames of `path` from cv2.VideoCapture."""
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    while (result := capture.read())[0]:
        yield result[1]


def measure_reader_ms(read_video: Callable[[Path], Iterator[Any]], path: Path, clock: Any) -> float:
    """Return the time per frame on `clock` that `read_video` takes for `path`."""
    start_s = clock()
    frame_count = sum(1 for _ in read_video(path))
    return float((clock() - start_s) * 1e3 / frame_count)


def print_comparison(title: str, measure_own: Callable[[], float], measure_peer: Callable[[], float]) -> None:
    """Print the medians of alternating rounds, and their ratio."""
    rounds = [(measure_own(), measure_peer()) for _ in range(_ROUND_COUNT)]
    own_ms, peer_ms = map(statistics.median, zip(*rounds))
    tables.print_row(title, f"{own_ms:.2f}", f"{peer_ms:.2f}", f"{own_ms / peer_ms:.2f}")


def main() -> None:
    """Print one table of milliseconds per frame."""
    configure_heap_retention()
    with tempfile.TemporaryDirectory() as directory, isolate_dds_domain():
        path = Path(directory, "pan.h264")
        packets = write_video(path)
        tables.print_header("ms per 1080p frame", "grid_perception", "Peer", "Ratio")
        for title, clock in [("CPU", time.process_time), ("elapsed", time.perf_counter)]:
            print_comparison(
                f"File against cv2.VideoCapture, {title}",
                lambda clock=clock: measure_reader_ms(read_frames, path, clock),
                lambda clock=clock: measure_reader_ms(read_with_opencv, path, clock),
            )
        context = multiprocessing.get_context("spawn")
        start_event = context.Event()
        camera = context.Process(target=publish_packets, args=(packets, start_event))
        camera.start()
        try:
            for title, convert_to_bgr in [("skipped frames", False), ("frames as BGR", True)]:
                print_comparison(
                    f"Topic against PyAV, CPU, {title}",
                    lambda convert=convert_to_bgr: measure_topic_ms(start_event, convert),
                    lambda convert=convert_to_bgr: measure_pyav_ms(packets, convert),
                )
        finally:
            camera.terminate()


if __name__ == "__main__":
    main()
