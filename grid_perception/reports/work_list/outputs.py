"""Produces the work list's files: images, a printable HTML page, CSV, GeoJSON and KML."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Iterable, Iterator
from urllib.parse import quote

from grid_perception.core.translation import DEFAULT_LANGUAGE
from grid_perception.journal.database import Journal, open_journal
from grid_perception.reports.evidence import encode_image_uris, load_evidence_views
from grid_perception.reports.pages import (
    MAX_ALARMS_WITH_IMAGES,
    MAX_TABLE_ROWS,
    stream_template,
    write_private_file,
)
from grid_perception.reports.work_list import exports
from grid_perception.reports.work_list.descriptions import describe_placement, describe_position
from grid_perception.reports.work_list.exports import ImageFiles
from grid_perception.reports.work_list.model import Entry, WorkList
from grid_perception.reports.work_list.site_map import build_site_map

WORK_LIST_NAME = "work-list"
IMAGE_DIRECTORY_SUFFIX = f"{WORK_LIST_NAME}-images"
# The long sides of the context image and the close-up.
_MAX_FILE_SIZES_PX = (1920, 1280)
_EMBEDDED_SIZES_PX = (800, 480)


def write_work_list(
    data_dir: Path,
    output_directory: Path,
    max_age_h: float = 24.0,
    language: str = DEFAULT_LANGUAGE,
    prefix: str = "",
) -> list[Path]:
    """Write the files of `generate_work_list_files`, and delete the images of entries that are gone.

    Returns:
        The paths of the page, the CSV of entries, the CSV of what was not inspected, the GeoJSON and the KML.

    Raises:
        UserError: `data_dir` has no readable journal, or a file cannot be written.
    """
    with open_journal(data_dir) as journal, journal.begin_transaction():
        paths = [
            write_private_file(output_directory / name, chunks)
            for name, chunks in _stream_files(journal, max_age_h, language, prefix)
        ]
    image_directory = output_directory / f"{prefix}{IMAGE_DIRECTORY_SUFFIX}"
    for kind in ImageFiles._fields:
        for path in set(image_directory.glob(f"alarm-*-{kind}.jpg")).difference(paths):
            path.unlink()
    return [path for path in paths if path.parent != image_directory]


def generate_work_list_files(
    journal: Journal, max_age_h: float = 24.0, language: str = DEFAULT_LANGUAGE, prefix: str = ""
) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the content of each file, the images first.

    Args:
        journal: An open journal.
        max_age_h: See `WorkList.from_journal`.
        language: A key of `LANGUAGES`.
        prefix: Precedes every path.
    """
    for name, chunks in _stream_files(journal, max_age_h, language, prefix):
        yield name, b"".join(chunks)


def _stream_files(
    journal: Journal, max_age_h: float, language: str, prefix: str
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Yield each file's path and chunks, so that only one entry's images are in memory at a time."""
    work_list = WorkList.from_journal(journal, max_age_h)
    files_by_alarm: dict[str, ImageFiles] = {}
    for _, alarm in work_list.entries:
        views = load_evidence_views(journal, alarm.evidence)
        if not views:
            continue
        stem = f"{prefix}{IMAGE_DIRECTORY_SUFFIX}/" + re.sub(r"[^\w-]", "_", alarm.id)
        files = files_by_alarm[alarm.id] = ImageFiles(*(f"{stem}-{kind}.jpg" for kind in ImageFiles._fields))
        for name, view, max_size_px, min_size_px in zip(files, views, _MAX_FILE_SIZES_PX, _EMBEDDED_SIZES_PX):
            yield name, [view.encode_jpeg(min(max(*view.pixels.shape, min_size_px), max_size_px))]

    def load_image_uris(entry: Entry) -> list[str]:
        if entry.number > MAX_ALARMS_WITH_IMAGES:
            return [quote(name) for name in files_by_alarm[entry.alarm.id]]
        return encode_image_uris(journal, entry.alarm.evidence, _EMBEDDED_SIZES_PX)

    stem = f"{prefix}{WORK_LIST_NAME}"
    exports_by_name = {
        f"{stem}.csv": exports.encode_entries_csv(work_list, files_by_alarm, language),
        f"{stem}-not-inspected.csv": exports.encode_uninspected_csv(work_list, language),
        f"{stem}.geojson": exports.encode_geojson(work_list, files_by_alarm, language),
        f"{stem}.kml": exports.encode_kml(work_list, files_by_alarm, language),
    }
    page_chunks = stream_template(
        "work_list.html",
        {"describe_placement": describe_placement, "describe_position": describe_position},
        language,
        work_list=work_list,
        site_map=build_site_map(work_list),
        files_by_alarm=files_by_alarm,
        load_image_uris=load_image_uris,
        export_names=list(exports_by_name),
        max_rows=MAX_TABLE_ROWS,
        now_ns=time.time_ns(),
    )
    yield f"{stem}.html", (chunk.encode() for chunk in page_chunks)
    yield from ((name, [content]) for name, content in exports_by_name.items())
