"""The callback through which a source reports an unreadable part, and then continues."""

from typing import Callable

from grid_perception.core.errors import UserError

ErrorHandler = Callable[[UserError], None]


def raise_error(error: UserError) -> None:
    """Raise `error`. This is the default handler, so that no input is skipped without a report."""
    raise error
