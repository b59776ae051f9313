"""The `grid-perception survey` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, List, Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.cli._options import Ray, Threads, count_usable_cores
from grid_perception.cli._progress import show_progress
from grid_perception.cli.report import Language
from grid_perception.core.text import escape_control_characters
from grid_perception.core.translation import DEFAULT_LANGUAGE

if TYPE_CHECKING:
    from grid_perception.reports.work_list.model import WorkList


def run_survey(
    paths: Annotated[List[Path], Argument(help="Photos, directories, videos and bags.")],
    output: Annotated[Path, Option(help="The directory for the journal and the work list.")],
    site: Annotated[
        Optional[Path], Option(help="The towers: a site file, or CSV, xlsx, GeoJSON, KML or KMZ.")
    ] = None,
    profile: Annotated[
        str, Option(help="The detectors, models and alarm rules: xavier_drone, or a file.")
    ] = "xavier_drone",
    language: Language = DEFAULT_LANGUAGE,
    threads: Threads = None,
    ray: Ray = None,
) -> None:
    """Find the defects of a flight, and write a journal and a work list by tower. Prints the files' paths.

    After an interruption, the same command resumes. If an image is unreadable or unusable, the exit
    status is 1.
    """
    from grid_perception.batch.survey.run import SurveyInputs, open_survey_runner, write_survey_journal
    from grid_perception.journal.database import open_journal
    from grid_perception.profiles.profile import load_profile
    from grid_perception.reports.work_list.model import WorkList
    from grid_perception.reports.work_list.outputs import write_work_list
    from grid_perception.site.model import load_site

    settings = load_profile(profile)
    site_model = load_site(site or settings.site)
    inputs = SurveyInputs.from_paths(paths)
    original_stdout = sys.stdout  # RayPool redirects sys.stdout to sys.stderr.
    with require_extra("cluster"):
        runner = open_survey_runner(inputs, settings, threads or count_usable_cores(), ray)
    with runner:  # The checkpoint is kept until the work list is written.
        with show_progress(len(inputs.paths)) as update_progress:
            recorder = write_survey_journal(runner, inputs, settings, site_model, output, update_progress)
        for path in write_work_list(output, output, language=language):
            print(path, file=original_stdout)
    with open_journal(output) as journal:
        work_list = WorkList.from_journal(journal)
    _print_summary(work_list, recorder.frame_count, recorder.unlocated_count)
    raise typer.Exit(1 if work_list.uninspected_inputs or not work_list.image_count else 0)


def _print_summary(work_list: "WorkList", frame_count: int, unlocated_count: int) -> None:
    from grid_perception.site.structure_index import StructureIndex

    lines = [f"not inspected: {gap.source}: {gap.reason}" for gap, _ in work_list.uninspected_inputs]
    if unlocated_count:
        lines.append(f"{unlocated_count} of {frame_count} images have no position")
    structures, route = work_list.site.structures, work_list.route
    if structures and len(work_list.unphotographed) == len(structures) and route and route[0].gps:
        lines.append(StructureIndex(structures).describe_mismatch(route[0].y, route[0].x))
    counts = {"images inspected": work_list.image_count, "defects": len(work_list.defects)}
    if work_list.people:
        counts["people without a helmet"] = len(work_list.people)
    if work_list.site.structures:
        counts["towers not photographed"] = len(work_list.unphotographed)
    lines.append(", ".join(f"{label}: {count}" for label, count in counts.items()))
    print(escape_control_characters("\n".join(lines)), file=sys.stderr)
