"""Feeds a survey's observations to an alarm engine, on the clock of the images."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from grid_perception.alarms.engine import ALL_TASKS, AlarmEngine
from grid_perception.alarms.records import Gap
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.capture import EARTH_FRAME, MAP_FRAME
from grid_perception.core.clock import SECOND_NS
from grid_perception.core.errors import UserError
from grid_perception.core.observation import Observation
from grid_perception.journal.writer import JournalWriter
from grid_perception.profiles.profile import Profile
from grid_perception.reports.local_time import MIN_DATE_NS
from grid_perception.site.model import Site
from grid_perception.sources.file_order import escape_invalid_utf8
from grid_perception.sources.files import format_relative_path

SURVEY_METADATA = "survey"  # true in a survey's journal
# A robot's limit evicts history and drops images. A survey must keep both, so only the disk limits it.
_JOURNAL_LIMIT_MB = 1e9


class SurveyRecorder:
    """Writes one survey's journal.

    Attributes:
        frame_count: The photos and video frames so far.
        unlocated_count: Those among them without a camera position.
    """

    def __init__(self, data_dir: Path, root: Path, profile: Profile, site: Site) -> None:
        """Create a journal in `data_dir`, in which files are named by their path relative to `root`.

        Raises:
            UserError: If the journal cannot be written.
        """
        self.frame_count = 0
        self.unlocated_count = 0
        self._root = root
        self._name = escape_invalid_utf8(root.name or str(root))
        self._camera_timeout_ns = profile.camera_timeout_s * SECOND_NS
        # These two are keyed by the name of a video or of a bag's camera.
        self._stamp_offsets_ns: dict[str, int] = {}
        self._last_stamps_ns: dict[str, int] = {}
        self._writer = JournalWriter(data_dir, _JOURNAL_LIMIT_MB)
        self._engine = AlarmEngine(
            self._writer,
            lambda jpeg, *_: jpeg,  # The evidence is anonymised already.
            lambda _: None,
            profile.alarms.model_copy(update={"photo_timeout_s": sys.float_info.max}),
            site,
            recording=self._name,
        )
        self._writer.write_batch(JournalBatch(metadata={SURVEY_METADATA: True}))
        self._check_storage()

    def record_frame(self, path: Path, observations: list[Observation]) -> None:
        """Evaluate the `observations` of one frame of the input `path`, one for each task.

        Raises:
            UserError: If the journal cannot be written.
        """
        first = observations[0]
        name, capture = format_relative_path(first.camera, self._root), first.capture
        self.frame_count += 1
        self.unlocated_count += capture.pose is None
        if capture.pose and capture.pose.frame_id not in (EARTH_FRAME, MAP_FRAME):
            # Each recording has an odometry origin of its own.
            frame_id = f"{capture.pose.frame_id} of {format_relative_path(path, self._root)}"
            capture = replace(capture, pose=replace(capture.pose, frame_id=frame_id))
        offset_ns = capture.time_ns - first.stamp_ns if capture.time_ns else 0
        if first.is_photo:
            stamp_ns = first.stamp_ns + offset_ns
            self._engine.set_time(stamp_ns - SECOND_NS)  # Time must pass between undated photos too.
        else:
            # One offset serves a whole video, since its subtitles may count whole seconds.
            stamp_ns = first.stamp_ns + self._stamp_offsets_ns.setdefault(name, offset_ns)
            self._record_dropout(name, stamp_ns)
        self._engine.advance_time(stamp_ns)
        is_time_offset = 0 < first.stamp_ns < MIN_DATE_NS
        frame_id = f"{name}#t={first.stamp_ns / SECOND_NS:.1f}" if is_time_offset else name
        camera = self._name if first.is_photo else name
        for observation in observations:
            self._engine.process_observation(
                replace(observation, camera=camera, frame_id=frame_id, stamp_ns=stamp_ns, capture=capture)
            )
        self._check_storage()

    def record_error(self, path: Path, error: UserError) -> None:
        """Record that the input `path`, or a part of it, could not be read."""
        message, prefix = str(error), f"{path}: "
        reason = message[len(prefix) :] if message.startswith(prefix) else message
        self._write_gap(format_relative_path(path, self._root), escape_invalid_utf8(reason))

    def close(self) -> None:
        """Raise the pending alarms, and close the journal.

        Raises:
            UserError: If the journal cannot be written.
        """
        self._engine.close()
        self._check_storage()

    def _record_dropout(self, name: str, stamp_ns: int) -> None:
        last_stamp_ns = self._last_stamps_ns.get(name, stamp_ns)
        self._last_stamps_ns[name] = stamp_ns
        if stamp_ns - last_stamp_ns > self._camera_timeout_ns:
            self._write_gap(name, "the camera sent nothing", last_stamp_ns, stamp_ns)

    def _write_gap(self, source: str, reason: str, start_ns: int = 0, end_ns: int = 0) -> None:
        gap = Gap(task=ALL_TASKS, source=source, reason=reason, start_ns=start_ns, end_ns=end_ns)
        self._writer.write_batch(JournalBatch(gaps=[gap]))

    def _check_storage(self) -> None:
        error = self._writer.storage_error or self._writer.image_error
        if error:
            raise UserError(error)
