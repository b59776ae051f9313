"""Loading and validation of profiles."""

import pytest

from grid_perception.core.errors import UserError
from grid_perception.profiles.profile import load_profile

PROFILE_YAML = """\
detectors: [switch, safety]
camera_topic: /front  # 前视
site: sites/007.yaml
models:
  safety: {model: ../tuned, threads: 2}
alarms:
  pixelate_faces: off
"""


@pytest.mark.parametrize(
    ("name", "expected_detectors"),
    [
        ("xavier_drone", ["component", "strand", "safety"]),
        ("patrol_robot", ["switch", "safety"]),
        ("replay", ["switch", "component", "strand", "safety"]),
    ],
)
def test_shipped_profile_loads_by_name(name, expected_detectors):
    profile = load_profile(name)
    assert (profile.detectors, profile.camera_topic) == (expected_detectors, "/camera/image_raw")


@pytest.mark.parametrize(
    "content",
    [
        PROFILE_YAML.encode(),
        PROFILE_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        PROFILE_YAML.encode("utf-16"),
    ],
    ids=["utf-8", "utf-8 with BOM and CRLF", "utf-16"],
)
def test_profile_loads_in_windows_encodings_and_resolves_relative_paths(tmp_path, content):
    (tmp_path / "custom.yaml").write_bytes(content)
    profile = load_profile(tmp_path / "custom.yaml")
    assert (profile.camera_topic, profile.site) == ("/front", f"{tmp_path}/sites/007.yaml")
    safety_settings = profile.get_model_settings("safety")
    assert (safety_settings.model, safety_settings.threads) == (f"{tmp_path}/../tuned", 2)
    assert profile.get_model_settings("switch").model == ""
    assert not profile.alarms.pixelate_faces


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "detectors is missing"),
        ("detectors: [saftey]", "unknown task saftey; did you mean safety?"),
        ("detectors: [safety, safety]", "listed twice"),
        (
            "detectors: [safety]\nmodels: {safety: {treads: 2}}",
            ":2: unknown key treads; did you mean threads?",
        ),
        ("detectors: [safety]\nmodels: {safety: {min_score: 50}}", "min_score cannot be '50'"),
        ("detectors: [safety]\nformat_version: 2", "format_version cannot be '2'"),
    ],
)
def test_invalid_profile_error_names_cause(tmp_path, text, expected_message):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(UserError) as error:
        load_profile(tmp_path / "custom.yaml")
    assert expected_message in str(error.value)


def test_unknown_profile_error_lists_shipped_profiles():
    with pytest.raises(UserError, match="xavier_drone, patrol_robot, replay"):
        load_profile("drone")
