"""The video decoder behind files, bags, topics and streams."""

from __future__ import annotations

import threading
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from grid_perception.core.arrays import Pixels
from grid_perception.sources.photos import MAX_MEGAPIXELS

# A stream with periodic intra refresh has no key frames, so the wait for one is bounded.
MAX_SKIPPED_FRAME_COUNT = 60
_IS_PYAV_19 = int(av.__version__.split(".")[0]) >= 19
# For `av.open`. PyAV 12 raises an error for tags that are not UTF-8, and PyAV 19 has no such argument.
OPEN_ARGUMENTS: dict[str, Any] = {} if _IS_PYAV_19 else {"metadata_errors": "replace"}
# Threads would nearly double the CPU time of a colour conversion. PyAV 12 uses none.
_REFORMAT_ARGUMENTS: dict[str, Any] = {"threads": 1} if _IS_PYAV_19 else {}


class VideoDecoder:
    """Decodes the packets of one stream in order. It starts at a key frame, and resumes at one after damage.

    Args:
        context: An unopened PyAV decoder context.
        is_live: If true, frame threading is off, since it delays the output by a frame for each thread.

    Attributes:
        lost_frame_count: The number of damaged packets, and of frames withheld because they depend on one.
        has_output: Whether any frame has been returned.
    """

    def __init__(self, context: Any, is_live: bool) -> None:
        context.thread_type = "SLICE" if is_live else "AUTO"
        # Without output_corrupt, FFmpeg would drop some frames with missing references without an error.
        context.options = {"flags": "+output_corrupt", "max_pixels": str(MAX_MEGAPIXELS * 10**6)}
        self.lost_frame_count = 0
        self.has_output = False
        self._context = context
        self._remaining_skip_count = MAX_SKIPPED_FRAME_COUNT
        self._reformatter = VideoReformatter()
        self._reformatter_lock = threading.Lock()

    def decode_packet(self, packet: Any) -> list[Any]:
        """Return the intact PyAV frames that `packet` completes. None flushes the decoder."""
        # An edit list can hide the first key frame, which is then decoded but not output.
        if packet is not None and packet.is_keyframe and not self.has_output:
            self._remaining_skip_count = 0
        try:
            decoded_frames = self._context.decode(packet)
        except av.FFmpegError:
            self._record_damage()
            return []
        intact_frames = []
        for frame in decoded_frames:
            if frame.is_corrupt:
                self._record_damage()
            elif frame.key_frame or not self._remaining_skip_count:
                self._remaining_skip_count = 0
                self.has_output = True
                intact_frames.append(frame)
            else:
                self._remaining_skip_count -= 1
                self.lost_frame_count += 1
        return intact_frames

    def convert_to_bgr(self, frame: Any) -> Pixels:
        """Return the pixels of a frame from `decode_packet`. It may be called later, from any thread."""
        with self._reformatter_lock:
            bgr_frame = self._reformatter.reformat(frame, format="bgr24", **_REFORMAT_ARGUMENTS)
        return np.ascontiguousarray(bgr_frame.to_ndarray())

    def _record_damage(self) -> None:
        self.lost_frame_count += 1
        self._remaining_skip_count = self._remaining_skip_count or MAX_SKIPPED_FRAME_COUNT
