"""The model settings shared by profiles, node parameters and command-line options."""

import pickle
from pathlib import Path
from unittest import mock

import pytest

from grid_perception.core.errors import UserError
from grid_perception.profiles import model_settings
from grid_perception.profiles.model_settings import InspectorLoader, ModelSettings
from grid_perception.profiles.profile import Profile


@pytest.mark.parametrize("settings_class", [ModelSettings, Profile])
def test_every_field_has_description(settings_class):
    assert [name for name, field in settings_class.model_fields.items() if not field.description] == []


def test_option_defaults_equal_profile_defaults():
    assert ModelSettings.from_options().model_dump() == ModelSettings().model_dump()


@pytest.mark.parametrize("option", ["backend", "windows"])
def test_invalid_option_raises_user_error_on_load(option):
    settings = ModelSettings.from_options(**{option: "invalid"})
    with pytest.raises(UserError, match=f"unknown {option} 'invalid'"):
        settings.load_inspector("strand")


def test_unpickled_loader_passes_all_settings_to_load_inspector():
    loader = InspectorLoader("strand", ModelSettings.from_options(Path("tuned"), "onnxruntime", 0.3, "all"))
    unpickled = pickle.loads(pickle.dumps(loader))
    # Batch runs use the repr as their resume key, and Ray workers use the hash as their cache key.
    assert (unpickled, repr(unpickled), hash(unpickled)) == (loader, repr(loader), hash(loader))
    with mock.patch.object(model_settings, "load_inspector") as load_inspector:
        unpickled(128)
    load_inspector.assert_called_once_with("strand", "tuned", "onnxruntime", 128, 0.3, "all")
