"""What all endpoints share: the request's language, validated input, JSON output and errors."""

from __future__ import annotations

import asyncio
import functools
from concurrent.futures import Executor
from typing import Any, Awaitable, Callable, TypeVar

import pydantic_core
from aiohttp import web
from pydantic import BaseModel, ValidationError

from grid_perception.core.translation import N_, load_translations, negotiate_language

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Model = TypeVar("Model", bound=BaseModel)
Result = TypeVar("Result")

LONG_POLL_TIMEOUT_S = 1.0  # also the period of the heartbeat by which a browser detects a lost connection


class RequestError(Exception):
    """Ends a request with `status`. `template` is a msgid, whose placeholders `values` fill."""

    def __init__(self, status: int, template: str, **values: object) -> None:
        super().__init__(template.format(**values))
        self.status = status
        self._template = template
        self._values = values

    def translate(self, language: str) -> str:
        """Return the message in `language`."""
        return translate_text(self._template, language, **self._values)


def translate_text(template: str, language: str, **values: object) -> str:
    """Translate a msgid of the `console` domain, and fill its placeholders with `values`."""
    return load_translations("console", language).gettext(template).format(**values)


def get_language(request: web.Request) -> str:
    """Return the language of the Accept-Language header, which the page sets to the operator's choice."""
    return negotiate_language(request.headers.get("Accept-Language", ""))


def create_json_response(document: object, status: int = 200) -> web.Response:
    """Return `document` as JSON. NaN becomes null, since browsers reject it."""
    body = pydantic_core.to_json(document, inf_nan_mode="null")
    return web.Response(body=body, status=status, content_type="application/json")


async def read_body(request: web.Request, model: type[Model]) -> Model:
    """Return the request's JSON body as a `model`, or raise RequestError."""
    return _validate_input(model.model_validate_json, await request.read())


def read_query(request: web.Request, model: type[Model]) -> Model:
    """Return the request's query string as a `model`, or raise RequestError."""
    return _validate_input(model.model_validate, dict(request.query))


async def run_in_thread(
    function: Callable[..., Result], *arguments: Any, executor: Executor | None = None
) -> Result:
    """Return the result of a blocking call on `executor`, by default the event loop's thread pool."""
    return await asyncio.get_running_loop().run_in_executor(executor, functools.partial(function, *arguments))


def _validate_input(validate: Callable[[Any], Model], content: object) -> Model:
    try:
        return validate(content)
    except ValidationError as error:
        details = error.errors()[0]
        field = ".".join(map(str, details["loc"])) or "body"
        template = N_("The request's {field} is invalid: {problem}")
        raise RequestError(400, template, field=field, problem=details["msg"]) from error
