"""Escaping of user-supplied text for terminals and XML."""

from __future__ import annotations

import re

# C0 and C1 controls except tab and line feed, bidirectional overrides, and what XML 1.0 cannot encode.
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` with each control character and lone surrogate replaced by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
