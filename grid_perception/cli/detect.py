"""The `grid-perception detect` command."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import List, Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.cli._options import Backend, Model, Ray, Rotation, Task, Threads, count_usable_cores
from grid_perception.core.errors import UserError
from grid_perception.inspectors import DEFAULT_BACKEND, DEFAULT_WINDOWS


def run_detect(
    task: Task,
    paths: Annotated[List[str], Argument(help="Photos, directories, videos and bags, or one rtsp:// URL.")],
    min_score: Annotated[
        Optional[float], Option(min=0, max=1, help="Replaces the bundle's thresholds.")
    ] = None,
    model: Model = None,
    threads: Threads = None,
    draw: Annotated[Optional[Path], Option(help="A directory for annotated images.")] = None,
    backend: Backend = DEFAULT_BACKEND,
    windows: Annotated[
        str, Option(help="For strands: attention, or all to scan the whole photo.")
    ] = DEFAULT_WINDOWS,
    ray: Ray = None,
    rotation_deg: Rotation = "auto",
) -> None:
    """Print one JSON line a frame. What cannot be read is named, and the exit status is then 1.

    After an interruption, the same command resumes, and prints every line again.
    """
    from grid_perception.batch.detection_output import AnnotatedImageWriter, DetectionFormatter
    from grid_perception.batch.runner import BatchRunner
    from grid_perception.core.rotation import parse_rotation
    from grid_perception.profiles.model_settings import InspectorLoader, ModelSettings
    from grid_perception.sources import list_inputs
    from grid_perception.sources.streams import is_stream_url, read_stream

    errors: List[UserError] = []

    def report_error(error: UserError) -> None:
        errors.append(error)
        print(f"not inspected: {error}", file=sys.stderr)

    original_stdout = sys.stdout  # RayPool redirects sys.stdout to sys.stderr.
    has_stream = any(map(is_stream_url, paths))
    if has_stream and (len(paths) > 1 or ray):
        raise UserError("a stream has no end, so it must be the only input, and cannot be used with --ray")
    inputs = [] if has_stream else [input_path for path in paths for input_path in list_inputs(path)]
    rotation = parse_rotation(rotation_deg)
    image_writer = AnnotatedImageWriter(draw) if draw else None
    loader = InspectorLoader(task, ModelSettings.from_options(model, backend, min_score, windows))
    formatter, thread_count = DetectionFormatter(draw), threads or count_usable_cores()
    with ExitStack() as stack:
        if has_stream:
            inspector = loader(thread_count)
            frames = read_stream(paths[0], report_error, rotation or 0)
            entries = formatter((frame, inspector.inspect(frame)) for frame in frames)
        else:
            with require_extra("cluster"):
                runner = BatchRunner(inputs, formatter, loader, thread_count, ray, rotation)
            entries = stack.enter_context(runner).generate_entries(report_error)
        for record, jpeg in entries:
            print(json.dumps(record), file=original_stdout, flush=True)
            if image_writer and jpeg:
                image_writer.write_image(record["source"], is_photo="stamp" not in record, jpeg=jpeg)
    raise typer.Exit(1 if errors else 0)
