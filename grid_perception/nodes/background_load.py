"""Loading of a model on a background thread."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from grid_perception.core.errors import UserError
from grid_perception.nodes.detector_settings import DetectorSettings

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector


class BackgroundLoad:
    """Loads and self-tests the inspector of `task` with `settings`, without blocking the executor.

    Attributes:
        inspector: The result once `is_done`, or None if the load failed.
        error: The cause of a failure.
    """

    def __init__(self, task: str, settings: DetectorSettings) -> None:
        self.settings = settings
        self.inspector: Inspector | None = None
        self.error = ""
        self._thread = threading.Thread(target=self._load_inspector, args=(task,), daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        """Return whether the load has succeeded or failed."""
        return not self._thread.is_alive()

    def _load_inspector(self, task: str) -> None:
        try:
            self.inspector = self.settings.load_inspector(task)
        except Exception as error:
            self.error = describe_load_error(error)


def describe_load_error(error: Exception) -> str:
    """Return the message of a UserError, or the type and arguments of any other exception."""
    return str(error) if isinstance(error, UserError) else repr(error)
