"""Tests the catalogues against the source, and the translation of stored messages."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest
from babel.messages.extract import extract_from_file

import grid_perception
from grid_perception.alarms.input_health import InputState
from grid_perception.alarms.records import AlarmState, AssetStatus, CommandAction, Verdict
from grid_perception.alarms.settings import ALARM_KINDS, PRIORITIES
from grid_perception.core.observation import FrameStatus
from grid_perception.core.taxonomy import BUILT_IN_CLASSES, CLASSES_BY_TASK
from grid_perception.core.translation import (
    DEFAULT_LANGUAGE,
    IDENTIFIER_CONTEXT,
    LANGUAGES,
    Domain,
    negotiate_language,
    read_catalog,
    translate_identifier,
    translate_message,
)

PACKAGE_DIRECTORY = Path(grid_perception.__file__).parent
TRANSLATED_LANGUAGES = [language for language in LANGUAGES if language != DEFAULT_LANGUAGE]
DOMAIN_BY_PACKAGE = {"console": "console", "reports": "reports"}
EXTRACTOR_BY_SUFFIX = {".py": "python", ".js": "javascript", ".html": "jinja2.ext:babel_extract"}
EXTRACTOR_OPTIONS = {"trimmed": "true", "silent": "false", "parse_template_string": True}
GETTEXT_CALL = re.compile(r"(?:\bN?_|gettext)\(|\btrans\b")
PLACEHOLDER = re.compile(r"\{\w+\}|%\(\w+\)")


def extract_messages(domain):
    """Yield the msgid and msgctxt of each message in the source files of `domain`."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.*")):
        package = path.relative_to(PACKAGE_DIRECTORY).parts[0]
        if path.suffix not in EXTRACTOR_BY_SUFFIX or DOMAIN_BY_PACKAGE.get(package, "alarms") != domain:
            continue
        if GETTEXT_CALL.search(path.read_text("utf-8")):
            extractor = EXTRACTOR_BY_SUFFIX[path.suffix]
            for _, message_id, _, context in extract_from_file(extractor, path, options=EXTRACTOR_OPTIONS):
                yield message_id, context


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
@pytest.mark.parametrize("domain", get_args(Domain))
def test_every_message_has_a_translation_with_its_placeholders(domain, language):
    catalog, messages = read_catalog(domain, language), set(extract_messages(domain))
    assert messages
    assert not [message_id for message_id, context in messages if catalog.get(message_id, context) is None]
    for message in list(catalog)[1:]:  # The first is the header.
        source = message.id[-1] if message.pluralizable else message.id
        for translation in message.string if message.pluralizable else [message.string]:
            assert translation and not message.fuzzy, source
            assert set(PLACEHOLDER.findall(translation)) == set(PLACEHOLDER.findall(source)), source


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_every_identifier_has_a_translation(language):
    identifiers = {*BUILT_IN_CLASSES, *CLASSES_BY_TASK, *ALARM_KINDS, *PRIORITIES}
    identifiers.update(*map(get_args, (AssetStatus, CommandAction, Verdict)))
    identifiers.update(member.value for member in (*AlarmState, *FrameStatus, *InputState))
    catalog = read_catalog("alarms", language)
    assert not [name for name in identifiers - {""} if catalog.get(name, IDENTIFIER_CONTEXT) is None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("An insulator is cracked", "绝缘子有裂纹"),
        ("{dark} %s was not seen: the picture was washed out", "未巡视到 {dark} %s：画面过曝"),
        ("dark is on, but SCADA reports off", "dark 处于 on，但 SCADA 报告为 off"),
        ("12 more strand_defect alarms", "另有 12 条导线缺陷告警"),
        ("The safety detector is failing: out of memory", "安全检测器故障：out of memory"),
        (
            "Camera /front sends nothing (no publisher on /front)",
            "相机 /front 未发送图像（/front 上没有发布者）",
        ),
        (
            "The pose input is stale: /odom is silent, although the camera's view has moved",
            "位姿输入中断：/odom 没有消息，但相机视角已移动",
        ),
        ("text of no template", "text of no template"),
    ],
)
def test_formatted_message_is_translated(text, expected):
    assert translate_message(text, "zh_CN") == expected
    assert translate_message(text, "en") == text


def test_deeply_nested_message_keeps_its_text():
    assert translate_message("x: " * 300 + "x", "zh_CN").count("x") == 301


def test_messages_of_an_earlier_release_are_translated():
    journal = json.loads((Path(__file__).parents[1] / "fixtures" / "journal_expected.json").read_bytes())
    texts = {event["alarm"]["message"] for event in journal["events"]}
    texts.update(gap["reason"] for gap in journal["gaps"])
    assert len(texts) > 4
    assert not [text for text in texts if re.search("[a-z]+ [a-z]+", translate_message(text, "zh_CN"))]


def test_identifier_without_a_translation_is_spelled_with_spaces():
    assert translate_identifier("bird_nest", "en") == "bird nest"
    assert translate_identifier("rusty_bolt", "zh_CN") == "rusty bolt"


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("", "en"),
        ("fr", "en"),
        ("zh_CN", "zh_CN"),
        ("fr, zh-Hans;q=0.9,en;q=0.8", "zh_CN"),
        ("en-GB,zh", "en"),
    ],
)
def test_first_supported_language_is_negotiated(tags, expected):
    assert negotiate_language(tags) == expected


def test_unknown_language_is_refused():
    with pytest.raises(ValueError, match="en, zh_CN"):
        read_catalog("alarms", "../xx")
