"""Control characters and explicit tags in text that users supply."""

from xml.etree import ElementTree

import pytest

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters
from grid_perception.site.model import load_site


def test_escaped_text_is_valid_xml_and_keeps_printable_characters():
    element = ElementTree.Element("name", value="".join(map(chr, [*range(256), 0xDCFF, 0xFFFF])))
    ElementTree.fromstring(escape_control_characters(ElementTree.tostring(element, encoding="unicode")))
    assert escape_control_characters("北 é\t\n\x1b\r") == "北 é\t\n\\x1b\\r"


@pytest.mark.parametrize("tag", ["int", "float", "bool", "timestamp"])
def test_yaml_value_that_contradicts_its_tag_is_reported_with_its_line(tmp_path, tag):
    (tmp_path / "site.yaml").write_text(f"stations:\n  - name: !!{tag} abc\n")
    with pytest.raises(UserError, match=f"site.yaml:2: the value is not a valid !!{tag}"):
        load_site(tmp_path / "site.yaml")


def test_yaml_error_escapes_control_characters(tmp_path):
    (tmp_path / "site.yaml").write_text('"a\\e[2J": 1\n')
    with pytest.raises(UserError, match=r"unknown key a\\x1b\[2J"):
        load_site(tmp_path / "site.yaml")
