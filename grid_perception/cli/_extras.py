"""Error reporting for commands that need an optional dependency."""

from contextlib import contextmanager
from typing import Iterator

from grid_perception.core.errors import UserError


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block to a UserError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is missing; in the source directory, run: pip install '.[{extra}]'"
        ) from error
