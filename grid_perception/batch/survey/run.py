"""Runs a survey: the batch runner's observations go through the alarm engine into a journal."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from grid_perception.batch.runner import BatchRunner
from grid_perception.batch.survey.inspector import SurveyInspector, SurveyLoader
from grid_perception.batch.survey.observations import (
    ObservationFormatter,
    decode_observations,
    mark_photo_streams,
)
from grid_perception.batch.survey.output_directory import stage_journal
from grid_perception.batch.survey.recorder import SurveyRecorder
from grid_perception.core.errors import UserError
from grid_perception.core.rotation import parse_rotation
from grid_perception.profiles.profile import Profile
from grid_perception.reports.work_list.outputs import IMAGE_DIRECTORY_SUFFIX
from grid_perception.site.model import Site
from grid_perception.sources.files import list_inputs


class SurveyInputs(NamedTuple):
    """The photos, videos and bags of a survey."""

    paths: list[Path]  # absolute
    root: Path  # the deepest directory that holds them all; it names the survey

    @classmethod
    def from_paths(cls, paths: Sequence[Path]) -> SurveyInputs:
        """List each input under `paths` once, without the images of earlier work lists.

        Raises:
            UserError: If a path does not exist, or there is no input.
        """
        paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (`resolve` would rename links)
        inputs = {
            input_path.resolve(): input_path
            for path in paths
            for input_path in list_inputs(path)
            if not input_path.parent.name.endswith(IMAGE_DIRECTORY_SUFFIX)
        }
        if not inputs:
            raise UserError("the only images are those of an earlier work list")
        directories = [path.parent if path in inputs.values() else path for path in paths]
        return cls(list(inputs.values()), Path(os.path.commonpath(directories)))


def open_survey_runner(
    inputs: SurveyInputs, profile: Profile, thread_count: int, ray_address: str | None = None
) -> BatchRunner[SurveyInspector]:
    """Return the runner of the profile's detectors. The last two arguments are those of `BatchRunner`."""
    return BatchRunner(
        inputs.paths,
        ObservationFormatter(profile.alarms.pixelate_faces, profile.get_model_settings("safety").model),
        SurveyLoader.from_profile(profile),
        thread_count,
        ray_address,
        parse_rotation(profile.rotation_deg),
        mark_photo_streams,
    )


def write_survey_journal(
    runner: BatchRunner[SurveyInspector],
    inputs: SurveyInputs,
    profile: Profile,
    site: Site,
    output_directory: Path,
    on_progress: Callable[[int, int], None],
) -> SurveyRecorder:
    """Inspect `inputs`, and write the journal to `output_directory`.

    A resumed run evaluates the checkpointed observations again, so it gives the same journal.

    Args:
        runner: The result of `open_survey_runner`.
        on_progress: Receives the numbers of finished files and of frames, after each frame.

    Returns:
        The closed recorder, which holds the frame counts.

    Raises:
        UserError: If `output_directory` cannot be used.
    """
    with stage_journal(output_directory) as data_dir:
        recorder = SurveyRecorder(data_dir, inputs.root, profile, site)
        with closing(recorder):
            for entry in runner.generate_entries(
                lambda error: recorder.record_error(inputs.paths[runner.completed_count], error)
            ):
                recorder.record_frame(inputs.paths[runner.completed_count], decode_observations(entry))
                on_progress(runner.completed_count, recorder.frame_count)
    return recorder
