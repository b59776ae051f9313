"""The patrol report: a self-contained HTML page, with the same findings as CSV and GeoJSON."""

from __future__ import annotations

import time
from pathlib import Path

from grid_perception.core.translation import DEFAULT_LANGUAGE
from grid_perception.journal.database import Journal, open_journal
from grid_perception.reports import exports
from grid_perception.reports.evidence import encode_image_uris
from grid_perception.reports.findings import Findings
from grid_perception.reports.pages import (
    MAX_ALARMS_WITH_IMAGES,
    MAX_TABLE_ROWS,
    encode_data_uri,
    get_page_path,
    render_template,
    write_private_files,
)
from grid_perception.reports.route_map import RouteMap

_IMAGE_SIZES_PX = (960, 480)  # the whole frame and the close-up


def write_report(
    data_dir: Path, output: Path, max_age_h: float = 24.0, language: str = DEFAULT_LANGUAGE
) -> list[Path]:
    """Write the patrol report of a journal.

    Args:
        data_dir: The journal's directory.
        output: An .html or .htm file, or a directory for report.html.
        max_age_h: See `Findings.from_journal`.
        language: The page's language, a key of `LANGUAGES`.

    Returns:
        The paths of the HTML page, the alarms CSV, the assets CSV and the GeoJSON file.

    Raises:
        UserError: `data_dir` has no readable journal, or a file cannot be written.
    """
    page_path = get_page_path(output)
    with open_journal(data_dir) as journal, journal.begin_transaction():
        contents_by_name = build_report_files(journal, max_age_h, language, page_path.name)
    return write_private_files(page_path.parent, contents_by_name)


def build_report_files(
    journal: Journal,
    max_age_h: float = 24.0,
    language: str = DEFAULT_LANGUAGE,
    page_name: str = "report.html",
) -> dict[str, bytes]:
    """Return the files of `write_report` by name, the page first. The others are named after `page_name`."""
    findings = Findings.from_journal(journal, max_age_h)
    stem = Path(page_name).stem
    exports_by_name = {
        f"{stem}-alarms.csv": exports.encode_alarms_csv(findings),
        f"{stem}-assets.csv": exports.encode_assets_csv(findings),
        f"{stem}.geojson": exports.encode_geojson(findings),
    }
    return {page_name: _render_page(findings, journal, exports_by_name, language).encode(), **exports_by_name}


def _render_page(
    findings: Findings, journal: Journal, exports_by_name: dict[str, bytes], language: str
) -> str:
    station_poses = [station.target_pose for station in findings.site.stations]
    alarm_poses = [alarm.evidence.pose for alarm in findings.open_alarms]
    poses = [pose for pose in [*station_poses, *alarm_poses, *findings.get_route_poses()] if pose]
    return render_template(
        "patrol.html",
        language=language,
        findings=findings,
        images_by_alarm={
            alarm.id: encode_image_uris(journal, alarm.evidence, _IMAGE_SIZES_PX)
            for alarm in findings.all_alarms[:MAX_ALARMS_WITH_IMAGES]
        },
        route_map=RouteMap(poses) if poses else None,
        downloads={
            name: encode_data_uri("application/octet-stream", content)
            for name, content in exports_by_name.items()
        },
        max_rows=MAX_TABLE_ROWS,
        now_ns=time.time_ns(),
    )
