"""The endpoint of the live screen, which returns a camera's next frame."""

from __future__ import annotations

import time
from typing import Any

from aiohttp import web

from grid_perception.console.live_view import LiveView
from grid_perception.console.protocol import (
    LONG_POLL_TIMEOUT_S,
    RequestError,
    create_json_response,
    get_language,
    read_query,
    translate_text,
)
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.translation import N_, translate_message


class _FrameQuery(StrictModel):
    camera: str
    after: int = 0  # the id of the frame that the browser shows


class LiveRoutes:
    """Serves the cameras of `live_view`."""

    def __init__(self, live_view: LiveView) -> None:
        self._live_view = live_view

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes of this class."""
        return [web.get("/api/frame", self._get_frame)]

    async def _get_frame(self, request: web.Request) -> web.Response:
        """Return the current frame's age and boxes, and its JPEG unless the browser has it already."""
        query = read_query(request, _FrameQuery)
        camera = self._live_view.cameras.get(query.camera)
        if camera is None:
            raise RequestError(404, N_("There is no such camera."))
        start_s = time.monotonic()
        await self._live_view.wait_for_frame(camera, query.after, LONG_POLL_TIMEOUT_S)
        language = get_language(request)
        cause = translate_message(camera.error or camera.no_frames_reason, language)
        if not cause and self._live_view.is_overloaded(camera):
            cause = translate_text(N_("The machine has no CPU time to spare for video"), language)
        if not cause and camera.rotation_deg is None and not camera.is_photo:
            cause = translate_text(N_("Waiting for a detector's first result"), language)
        document: dict[str, Any] = {"cause": cause}
        if frame := camera.frame:
            document["frame"] = {
                "id": str(frame.arrival_ns),
                "age_s": (time.monotonic_ns() - frame.arrival_ns) / 1e9,
                "wait_s": time.monotonic() - start_s,
                "size_wh": frame.size_wh,
                "jpeg": None if frame.arrival_ns == query.after else frame.jpeg_base64,
                "results": camera.describe_results(frame),
            }
        return create_json_response(document)
