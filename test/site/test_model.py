import pytest

from alarm_driver import render_wall_jpeg
from grid_perception.core.errors import UserError
from grid_perception.site.model import load_site

SITE_YAML = """\
format_version: 1
stations:
  - name: 1.10
    pose: {x: 1, y: -2.5, yaw_deg: 90}
    picture: 一号柜.jpg
    assets:
      - name: 007
        box: [10, 10, 50, 50]
        positions: &quarter {off: 0, on: 90}
        expected: ON
      - name: no
        box: [110, 10, 150, 50]
        positions: *quarter
        expected:
"""


def load_site_text(directory, text):
    """Write `text` as a site file in `directory`, with its reference image, and load it."""
    (directory / "一号柜.jpg").write_bytes(render_wall_jpeg())
    (directory / "site.yaml").write_bytes(text.encode())
    return load_site(directory / "site.yaml")


@pytest.mark.parametrize("text", [SITE_YAML, "\ufeff" + SITE_YAML.replace("\n", "\r\n")])
def test_site_file_keeps_scalars_as_text_and_resolves_anchors(tmp_path, text):
    site = load_site_text(tmp_path, text)
    assert site.station_of_asset == {"007": "1.10", "no": "1.10"}
    asset = site.assets["007"]
    assert (asset.positions, asset.find_position(asset.expected)) == ({"off": 0, "on": 90}, "on")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        (SITE_YAML, "", "stations is missing"),
        ("expected: ON", "expcted: ON", "site.yaml:10: unknown key expcted; did you mean expected"),
        ("yaw_deg", "yaw", ":4: unknown key yaw; did you mean yaw_deg"),
        ("expected: ON", "expected: onn", "007: expected is onn.*did you mean on"),
        ("name: no", "name: 007", "asset 007 is listed twice"),
        ("on: 90", "off: 90", ":9: off is given twice"),
        ("x: 1,", "x: one,", ":4: x cannot be 'one'"),
        ("y: -2.5, ", "", "a pose has x and y"),
        ("[10, 10, 50, 50]", "[10, 10, 5, 5]", "x1 < x2"),
        ("[10, 10, 50, 50]", "[0.1, 0.1, 0.2, 0.2]", "not in pixels"),
        ("一号柜", "lost", "lost.jpg: No such file"),
        ("format_version: 1", "format_version: 2", "format 2"),
        ("    pose", "\tpose", "site.yaml:4:"),
        ("    pose", "    confirmed: false\n    pose", "still a draft"),
    ],
)
def test_invalid_site_file_error_names_the_problem(tmp_path, old_text, new_text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_site_text(tmp_path, SITE_YAML.replace(old_text, new_text))
