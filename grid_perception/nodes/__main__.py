"""The entry point of every node executable: `python -m grid_perception.nodes NAME [--ros-args ...]`."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys

from grid_perception.core.errors import UserError

_DETECTOR_SUFFIX = "_detector"


def main(arguments: list[str]) -> None:
    """Run the executable named by `arguments[0]`, and exit with status 2 on a UserError."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is no state to save until the nodes run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a spinning thread for each core.
    from grid_perception.nodes.process import exit_immediately, forward_logging_to_ros

    module_name, *module_arguments = arguments
    if module_name.endswith(_DETECTOR_SUFFIX):
        task = module_name[: -len(_DETECTOR_SUFFIX)]
        module_name, module_arguments = "detectors", [task, *module_arguments]
    sys.argv = [module_name, *module_arguments]
    forward_logging_to_ros()
    try:
        sys.exit(importlib.import_module(f"grid_perception.nodes.{module_name}").main())
    except UserError as error:
        logging.getLogger("grid_perception").error("%s", error)
        exit_immediately(2)


if __name__ == "__main__":
    main(sys.argv[1:])
