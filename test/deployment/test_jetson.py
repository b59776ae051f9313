"""Tests of the requirements, checks and configuration files that a robot depends on."""

from types import SimpleNamespace

import pytest
import yaml
from packaging.requirements import Requirement

from grid_perception import get_resource_path
from grid_perception.deployment import checks
from grid_perception.deployment.middleware import format_large_frame_advice

CONFIG_DIRECTORY = get_resource_path("config")


@pytest.mark.parametrize(
    ("machine", "python_version", "expected_versions"),
    [
        ("aarch64", "3.8", ["1.18.1"]),
        ("aarch64", "3.10", ["1.18.1", "1.19.2"]),
        ("x86_64", "3.8", ["1.18.1", "1.19.2"]),
    ],
)
def test_onnx_runtime_is_pinned_only_on_jetpack_5(machine, python_version, expected_versions):
    lines = (CONFIG_DIRECTORY.parent / "requirements" / "runtime.txt").read_text().splitlines()
    requirements = [Requirement(line) for line in lines if line.startswith("onnxruntime")]
    environment = {"platform_machine": machine, "python_version": python_version}
    (specifier,) = [item.specifier for item in requirements if item.marker.evaluate(environment)]
    assert list(specifier.filter(["1.18.1", "1.19.2"])) == expected_versions


@pytest.mark.parametrize(
    ("machine", "kernel", "online_cores", "version", "expects_warning"),
    [
        ("aarch64", "5.15.0", "0-3", "1.23.2", True),
        ("aarch64", "5.15.148-tegra", "0-7", "1.19.2", True),
        ("aarch64", "5.10.120-tegra", "0-3", "1.18.1", False),
        ("aarch64", "6.8.0", "0-7", "1.23.2", False),
        ("x86_64", "6.8.0", "0-3", "1.23.2", False),
    ],
)
def test_doctor_warns_of_offline_core_abort(
    tmp_path, monkeypatch, machine, kernel, online_cores, version, expects_warning
):
    (tmp_path / "online").write_text(online_cores)
    (tmp_path / "present").write_text("0-7")
    monkeypatch.setattr(checks, "_CPU_DIRECTORY", tmp_path)
    monkeypatch.setattr(checks, "platform", SimpleNamespace(machine=lambda: machine, release=lambda: kernel))
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [SimpleNamespace(version=version)])
    assert [result.status for result in checks.check_offline_cores()] == ["warn"] * expects_warning


@pytest.mark.parametrize(
    ("middleware", "expected_variables"),
    [
        ("rmw_fastrtps_cpp", ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ("rmw_cyclonedds_cpp", ["CYCLONEDDS_URI"]),
        ("rmw_zenoh_cpp", []),
    ],
)
def test_large_frame_advice_follows_middleware(middleware, expected_variables):
    advice = format_large_frame_advice(middleware)
    variables = [name for name in ("FASTRTPS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI") if name in advice]
    assert variables == expected_variables


def test_doctor_warns_of_fast_dds_profile_with_other_middleware(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "/absent.xml")
    assert [result.status for result in checks.check_dds()] == ["ok", "warn"]


def test_twist_mux_takes_unstamped_commands_in_any_namespace():
    config = yaml.safe_load((CONFIG_DIRECTORY / "twist_mux.yaml").read_bytes())
    assert config["/**/twist_mux"]["ros__parameters"]["use_stamped"] is False
