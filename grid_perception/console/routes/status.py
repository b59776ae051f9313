"""The endpoints that every screen uses: the translations, and the status, which is also the heartbeat."""

from __future__ import annotations

import time

from aiohttp import web

from grid_perception.console.alarm_index import AlarmIndex
from grid_perception.console.live_view import LiveView
from grid_perception.console.node_health import NodeHealth
from grid_perception.console.protocol import (
    LONG_POLL_TIMEOUT_S,
    create_json_response,
    get_language,
    read_query,
    run_in_thread,
)
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.translation import IDENTIFIER_CONTEXT, LANGUAGES, export_messages


class _StatusQuery(StrictModel):
    revision: int = 0  # the last one that the browser received


class StatusRoutes:
    """Serves the state of the journals, and that of the nodes and cameras if the console runs with ROS."""

    def __init__(self, index: AlarmIndex, health: NodeHealth | None, live_view: LiveView | None) -> None:
        self._index = index
        self._health = health
        self._live_view = live_view

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes of this class."""
        return [web.get("/api/status", self._get_status), web.get("/api/translations", _get_translations)]

    async def _get_status(self, request: web.Request) -> web.Response:
        index = self._index
        await index.wait_for_change(read_query(request, _StatusQuery).revision, LONG_POLL_TIMEOUT_S)
        cameras = self._live_view.cameras.values() if self._live_view else ()
        source_fields = ("name", "error", "is_recording", "is_writable", "has_writer", "max_shelve_s")
        return create_json_response(
            {
                "revision": index.revision,
                "annunciation_revision": index.annunciation_revision,
                "time_ms": time.time_ns() // 10**6,
                **index.count_alarms(),
                "review_count": len(index.review_queue),
                "sources": [
                    {name: getattr(source, name) for name in source_fields} for source in index.sources
                ],
                "nodes": self._health.list_statuses(get_language(request)) if self._health else None,
                "cameras": [{"name": camera.name, "is_photo": camera.is_photo} for camera in cameras],
            }
        )


async def _get_translations(request: web.Request) -> web.Response:
    language = get_language(request)
    return create_json_response(
        {
            "language": language,
            "languages": LANGUAGES,
            "messages": await run_in_thread(export_messages, "console", language),
            "identifiers": await run_in_thread(export_messages, "alarms", language, IDENTIFIER_CONTEXT),
        }
    )
