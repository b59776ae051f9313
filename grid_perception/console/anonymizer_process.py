"""Face pixelation in a child process that uses only idle CPU time.

A thread with that policy is unsuitable: preempted while it holds the GIL, it would stall the server.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys

import cv2

from grid_perception.core.arrays import Pixels, SizeWH
from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.heap import configure_heap_retention
from grid_perception.inspectors.anonymizer import FaceAnonymizer


class IdleProcessAnonymizer(FaceAnonymizer):
    """Runs `pixelate_faces` in a SCHED_IDLE process, which starts on first use and ends with this one.

    Unlike a high niceness, that policy makes its core count as idle when a detector's thread wakes up.

    Attributes:
        process: The child process, or None before its first use and after a failure.
    """

    process: subprocess.Popen[bytes] | None = None

    def pixelate_faces(
        self,
        pixels: Pixels,
        detections: Detections | None = None,
        source_wh: SizeWH | None = None,
        candidates: Detections | None = None,
    ) -> Pixels:
        """Return the result of `FaceAnonymizer.pixelate_faces`, or raise UserError with the child's error."""
        if self.process is None:
            command = [sys.executable, "-m", __name__, self._model]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((pixels, detections, source_wh, candidates), self.process.stdin)
            self.process.stdin.flush()
            result: Pixels | str = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            raise UserError("the anonymizer process exited") from error
        if isinstance(result, str):
            raise UserError(result)
        return result

    def close(self) -> None:
        """Stop the child process. The next call starts another."""
        process, self.process = self.process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


def serve_requests(model: str) -> None:
    """Answer pickled requests on standard input until the parent closes it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the parent too.
    configure_heap_retention()
    cv2.setNumThreads(1)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    anonymizer = FaceAnonymizer(model)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            arguments = pickle.load(sys.stdin.buffer)
            result: Pixels | str
            try:
                result = anonymizer.pixelate_faces(*arguments)
            except Exception as error:
                result = str(error)
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
