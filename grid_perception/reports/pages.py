"""Template rendering and file output, shared by all reports."""

from __future__ import annotations

import base64
import functools
import os
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping

import jinja2

from grid_perception import __version__
from grid_perception.core.errors import UserError
from grid_perception.core.translation import (
    DEFAULT_LANGUAGE,
    load_translations,
    translate_identifier,
    translate_message,
)
from grid_perception.reports.local_time import format_local_time
from grid_perception.reports.route_map import format_coordinates

MAX_ALARMS_WITH_IMAGES = 150  # embedded in a page, most urgent first; keeps it small enough for email
MAX_TABLE_ROWS = 300  # per history table on a page; the exports are complete


def render_template(template_name: str, **arguments: Any) -> str:
    """Return the whole text of `stream_template`."""
    return "".join(stream_template(template_name, **arguments))


def stream_template(
    template_name: str,
    filters: Mapping[str, Callable[..., Any]] | None = None,
    language: str = DEFAULT_LANGUAGE,
    **context: Any,
) -> Iterator[str]:
    """Render a Jinja template piece by piece, with HTML autoescaping and gettext.

    Args:
        template_name: A file in the `templates` directory.
        filters: Jinja filters in addition to those that all templates share.
        language: A key of `LANGUAGES`.
        **context: Template variables in addition to `version`, `language` and `encode_data_uri`.
    """
    environment: Any = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.i18n"],
    )
    environment.install_gettext_translations(load_translations("reports", language), newstyle=True)
    environment.globals.update(version=__version__, language=language, encode_data_uri=encode_data_uri)
    environment.filters.update(
        filters or {},
        format_identifier=functools.partial(translate_identifier, language=language),
        translate_message=functools.partial(translate_message, language=language),
        format_time=format_local_time,
        format_coordinates=format_coordinates,
    )
    yield from environment.get_template(template_name).generate(**context)


def get_page_path(output: Path) -> Path:
    """Return `output` if it names an .html or .htm file, and otherwise report.html in that directory."""
    return output if output.suffix.lower() in (".html", ".htm") else output / "report.html"


def encode_data_uri(media_type: str, content: bytes) -> str:
    """Return `content` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_private_files(output_directory: Path, contents_by_name: Mapping[str, bytes]) -> list[Path]:
    """Write files to `output_directory` and return their paths. New files get mode 0600.

    Raises:
        UserError: The directory or a file cannot be written.
    """
    return [
        write_private_file(output_directory / name, [content]) for name, content in contents_by_name.items()
    ]


def write_private_file(path: Path, chunks: Iterable[bytes]) -> Path:
    """Write `chunks` to `path` as `write_private_files` does, and return `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=_open_private_file) as file:
            file.writelines(chunks)
    except OSError as error:
        raise UserError(f"{error.filename or path}: {error.strerror}") from error
    return path


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
