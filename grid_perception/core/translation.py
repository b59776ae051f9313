"""Translates the console, the reports and the alarm messages with gettext.

The source language is English. Each domain has one catalogue per language,
`locales/LANGUAGE/LC_MESSAGES/DOMAIN.po`, which is compiled on first use.
"""

from __future__ import annotations

import functools
import gettext
import io
import re
import string
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from babel.messages import Catalog

Domain = Literal["alarms", "console", "reports"]

DEFAULT_LANGUAGE = "en"
LANGUAGES = {DEFAULT_LANGUAGE: "English", "zh_CN": "简体中文"}  # each language's own name, by code
LOCALE_DIRECTORY = Path(__file__).parents[1] / "locales"
IDENTIFIER_CONTEXT = "identifier"  # the msgctxt of class names, alarm kinds, states and the like

# The placeholders of an alarm message that hold another message, and those that hold an identifier.
_MESSAGE_PLACEHOLDERS = ("cause", "reason", "detail")
_IDENTIFIER_PLACEHOLDERS = ("class_name", "kind", "state", "status", "task")
# Matching backtracks over each placeholder, so its time is polynomial in the length of the text.
_MAX_MESSAGE_LENGTH = 1000
_MAX_DEPTH = 5  # of messages inside messages


def N_(message: str) -> str:
    """Mark `message` for extraction and return it unchanged. This is gettext's name for the function."""
    return message


def negotiate_language(language_tags: str) -> str:
    """Return the key of `LANGUAGES` for a tag such as "zh-Hans", or for an Accept-Language header."""
    code_by_primary_tag = {code.partition("_")[0]: code for code in LANGUAGES}
    primary_tags = re.findall(r"(?:^|,)\s*([a-z]+)", language_tags.lower())
    codes = (code_by_primary_tag[tag] for tag in primary_tags if tag in code_by_primary_tag)
    return next(codes, DEFAULT_LANGUAGE)


@functools.lru_cache(maxsize=None)
def read_catalog(domain: Domain, language: str) -> Catalog:
    """Return the catalogue of `domain`, which is empty for English.

    Raises:
        ValueError: If `language` is not a key of `LANGUAGES`.
    """
    from babel.messages import Catalog, pofile  # The nodes import this module for `N_` alone.

    if language not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    if language == DEFAULT_LANGUAGE:
        return Catalog(language, fuzzy=False)
    with (LOCALE_DIRECTORY / language / "LC_MESSAGES" / f"{domain}.po").open("rb") as file:
        return pofile.read_po(file, language, abort_invalid=True)


@functools.lru_cache(maxsize=None)
def load_translations(domain: Domain, language: str) -> gettext.NullTranslations:
    """Return the translations of `domain`, as for Jinja's `install_gettext_translations`."""
    from babel.messages import mofile

    compiled_catalog = io.BytesIO()
    mofile.write_mo(compiled_catalog, read_catalog(domain, language))
    compiled_catalog.seek(0)
    return gettext.GNUTranslations(compiled_catalog)


def export_messages(domain: Domain, language: str, context: str | None = None) -> dict[str, str]:
    """Return the translations with the msgctxt `context` and no plural forms, by msgid."""
    return {
        message.id: message.string
        for message in read_catalog(domain, language)
        if message.context == context
        and message.id
        and message.string
        and isinstance(message.id, str)
        and isinstance(message.string, str)
    }


def translate_identifier(identifier: str, language: str) -> str:
    """Return the label of a class, task, alarm kind, state, priority, event, verdict or asset result.

    In English, and for an identifier without a translation, underscores become spaces.
    """
    label = load_translations("alarms", language).pgettext(IDENTIFIER_CONTEXT, identifier.replace(" ", "_"))
    return label.replace("_", " ")


@functools.lru_cache(maxsize=16384)
def translate_message(text: str, language: str) -> str:
    """Translate a formatted English message, such as `Alarm.message`, `AssetResult.detail` or `Gap.reason`.

    Journals and topics hold English text. It is matched against the `str.format` templates of the `alarms`
    domain, so the messages of earlier releases are translated too. The values of `{cause}`, `{reason}` and
    `{detail}` are translated as messages, and those of `{class_name}`, `{kind}`, `{state}`, `{status}` and
    `{task}` as identifiers. Other values, such as asset names, are copied.

    Returns:
        The translation, or `text` if no template matches.
    """
    return (
        text if len(text) > _MAX_MESSAGE_LENGTH else _translate_nested_message(text, language, _MAX_DEPTH)[1]
    )


def _translate_nested_message(text: str, language: str, depth: int) -> tuple[int, str]:
    """Return the translation that matches the most literal characters, preceded by their number.

    Several templates can match, since a placeholder at the start of one also matches an outer message.
    """
    best_match = 0, text
    for pattern, literal_length, translation in _compile_templates(language) if depth else ():
        match = pattern.fullmatch(text)
        if match is None:
            continue
        values = match.groupdict()
        for name, value in values.items():
            if name in _MESSAGE_PLACEHOLDERS:
                nested_length, values[name] = _translate_nested_message(value, language, depth - 1)
                literal_length += nested_length
            elif name in _IDENTIFIER_PLACEHOLDERS:
                values[name] = translate_identifier(value, language)
        best_match = max(best_match, (literal_length, translation.format_map(values)))
    return best_match


@functools.lru_cache(maxsize=None)
def _compile_templates(language: str) -> list[tuple[re.Pattern[str], int, str]]:
    """Return the pattern, the number of literal characters and the translation of each alarm message."""
    templates = []
    for template, translation in export_messages("alarms", language).items():
        pattern, literal_length = "", 0
        for literal, name, _, _ in string.Formatter().parse(template):
            value_pattern = r"[\w ]+?" if name in _IDENTIFIER_PLACEHOLDERS else ".+?"
            pattern += re.escape(literal) + (f"(?P<{name}>{value_pattern})" if name else "")
            literal_length += len(literal)
        templates.append((re.compile(pattern, re.DOTALL), literal_length, translation))
    return templates
