"""The endpoints that read alarms: the list, one alarm's detail, and its images."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from aiohttp import web

from grid_perception.console import evidence
from grid_perception.console.alarm_documents import build_alarm_row, read_alarm_detail
from grid_perception.console.alarm_filter import AlarmFilter
from grid_perception.console.alarm_index import AlarmEntry, AlarmIndex
from grid_perception.console.protocol import (
    RequestError,
    create_json_response,
    get_language,
    read_query,
    run_in_thread,
)
from grid_perception.core.translation import N_

PAGE_SIZE = 25
_ALARM_PATH = r"/api/alarms/{source:\d{1,4}}/{id}"


class AlarmRoutes:
    """Serves the alarms of `index`."""

    def __init__(self, index: AlarmIndex) -> None:
        self._index = index
        self._image_executor = ThreadPoolExecutor(1, "images")  # A page of thumbnails uses at most one core.

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes of this class."""
        return [
            web.get("/api/alarms", self._get_list),
            web.get(_ALARM_PATH, self._get_detail),
            web.get(_ALARM_PATH + "/images/{picture}", self._get_image),
            web.get(_ALARM_PATH + "/thumbnails/{picture}", self._get_thumbnail),
        ]

    async def _get_list(self, request: web.Request) -> web.Response:
        alarm_filter = read_query(request, AlarmFilter)
        document = await run_in_thread(_build_page, self._index.entries, alarm_filter, get_language(request))
        return create_json_response(document)

    async def _get_detail(self, request: web.Request) -> web.Response:
        entry = self._get_entry(request)
        source = self._index.sources[entry.source_index]
        return create_json_response(
            await run_in_thread(read_alarm_detail, entry, source, get_language(request))
        )

    async def _get_image(self, request: web.Request) -> web.Response:
        return await self._serve_jpeg(request, evidence.read_image)

    async def _get_thumbnail(self, request: web.Request) -> web.Response:
        return await self._serve_jpeg(request, evidence.read_thumbnail)

    async def _serve_jpeg(self, request: web.Request, read_jpeg: Callable[..., bytes]) -> web.Response:
        """Serve `read_jpeg(data_dir, evidence)`. The URL holds the image's hash, so browsers may cache it."""
        entry = self._get_entry(request)
        data_dir = self._index.sources[entry.source_index].data_dir
        not_found = RequestError(404, N_("The image is not stored."))
        if entry.alarm.evidence.picture != request.match_info["picture"]:
            raise not_found
        try:
            jpeg = await run_in_thread(
                read_jpeg, data_dir, entry.alarm.evidence, executor=self._image_executor
            )
        except KeyError:
            raise not_found from None
        return web.Response(
            body=jpeg, content_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    def _get_entry(self, request: web.Request) -> AlarmEntry:
        return self._index.get_entry(int(request.match_info["source"]), request.match_info["id"])


def _build_page(entries: list[AlarmEntry], alarm_filter: AlarmFilter, language: str) -> dict[str, Any]:
    """Return the page at the filter's offset, or the last page if the list has become shorter."""
    rows = alarm_filter.select_rows(entries, language)
    offset = min(alarm_filter.offset, max(len(rows) - 1, 0) // PAGE_SIZE * PAGE_SIZE)
    return {
        "offset": offset,
        "page_size": PAGE_SIZE,
        "row_count": len(rows),
        "kinds": sorted({entry.alarm.kind for entry in entries}),
        "rows": [
            {**build_alarm_row(members[0], language), "member_count": len(members)}
            for members in rows[offset : offset + PAGE_SIZE]
        ],
    }
