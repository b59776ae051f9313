"""The progress display of a command that processes many files."""

import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from typing import Callable, Iterator

_LOG_PERIOD_S = 10.0


@contextmanager
def show_progress(file_count: int) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the numbers of finished files and of frames, and shows them on stderr.

    A terminal gets a progress bar, and a log gets one line every `_LOG_PERIOD_S`.
    """
    from rich.console import Console
    from rich.progress import Progress

    start_s = next_log_s = time.monotonic()
    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task_id = progress.add_task("Starting", total=file_count)

    def update_progress(completed_count: int, frame_count: int) -> None:
        nonlocal next_log_s
        text, now_s = f"{completed_count} of {file_count} files, {frame_count} images", time.monotonic()
        progress.update(task_id, completed=completed_count, description=text)
        if not sys.stderr.isatty() and now_s >= next_log_s:
            next_log_s = now_s + _LOG_PERIOD_S
            print(f"{text}, after {timedelta(seconds=int(now_s - start_s))}", file=sys.stderr)

    if sys.stderr.isatty():
        with progress:
            yield update_progress
    else:
        yield update_progress
