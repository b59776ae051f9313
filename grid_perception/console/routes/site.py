"""The endpoints of the site screen: the map, and the reports to download."""

from __future__ import annotations

import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import IO

from aiohttp import web

from grid_perception.console.alarm_index import AlarmIndex
from grid_perception.console.evidence import AnonymizedJournal
from grid_perception.console.protocol import create_json_response, get_language, run_in_thread
from grid_perception.console.site_map import MAX_RESULT_AGE_H, read_site_map
from grid_perception.reports.patrol import build_report_files
from grid_perception.reports.work_list.outputs import generate_work_list_files

_SITE_PATH = r"/api/sites/{source:\d{1,4}}"
_REPORT_NAMES = r"report\.html|report\.zip|work-list\.zip"


class SiteRoutes:
    """Serves the site and the reports of each journal of `index`."""

    def __init__(self, index: AlarmIndex) -> None:
        self._index = index
        # Each reads a whole journal, so requests queue, and a long report does not delay the map.
        self._map_executor = ThreadPoolExecutor(1, "map")
        self._report_executor = ThreadPoolExecutor(1, "reports")

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes of this class."""
        return [
            web.get(_SITE_PATH, self._get_map),
            web.get(f"{_SITE_PATH}/{{name:{_REPORT_NAMES}}}", self._get_report),
        ]

    async def _get_map(self, request: web.Request) -> web.Response:
        arguments = self._get_data_dir(request), get_language(request)
        return create_json_response(
            await run_in_thread(read_site_map, *arguments, executor=self._map_executor)
        )

    async def _get_report(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        arguments = self._get_data_dir(request), name, get_language(request)
        file = await run_in_thread(_write_report, *arguments, executor=self._report_executor)
        # As an attachment of this type, the report's page is never rendered in the console's origin.
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(body=file, content_type="application/octet-stream", headers=headers)

    def _get_data_dir(self, request: web.Request) -> Path:
        return self._index.get_source(int(request.match_info["source"])).data_dir


def _write_report(data_dir: Path, name: str, language: str) -> IO[bytes]:
    """Return the download called `name` as a rewound temporary file, which aiohttp closes."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with closing(AnonymizedJournal(data_dir)) as journal, journal.begin_transaction():
        if name == "work-list.zip":
            contents = generate_work_list_files(journal, MAX_RESULT_AGE_H, language)
        else:
            contents = iter(build_report_files(journal, MAX_RESULT_AGE_H, language).items())
        if name.endswith(".zip"):
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                for member_name, content in contents:
                    archive.writestr(member_name, content)
        else:
            file.write(next(contents)[1])  # The page is the first file.
    file.seek(0)
    return file
