"""Tests of the `gateway` and `iec104` commands that need no running process."""

import pytest

from grid_perception.cli.gateway import run_gateway
from grid_perception.core.errors import UserError


@pytest.fixture
def settings_path(tmp_path):
    path = tmp_path / "gateway.yaml"
    station = "common_address: 7, points: [{ioa: 1, asset: Q1}]"
    path.write_text(f"rtu: {{host: localhost, {station}}}\nserver: {{status_offset: 1000, {station}}}\n")
    return path


def test_check_prints_points_of_configured_links(settings_path, capsys):
    run_gateway(settings_path, check=True)
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"7/1 Q1: ON is on", "7/1 double Q1", "7/1003 single rtu link up"} <= lines
    assert "7/1102 single alarm switch_mismatch" in lines
    assert not any("mqtt" in line for line in lines)


def test_rtu_without_ros_is_refused(settings_path):
    with pytest.raises(UserError, match="needs ROS"):
        run_gateway(settings_path, no_ros=True)


@pytest.mark.parametrize("text", ["", "1001", "0=on", "1001=closed", "1001=on,old", "16777216=on"])
def test_simulator_refuses_invalid_assignment(text):
    commissioning = pytest.importorskip("grid_perception.gateway.iec104.commissioning")
    with pytest.raises(UserError, match="is not IOA=VALUE"):
        commissioning.parse_assignment(text)
    assert commissioning.parse_assignment("1=Off,blocked\n")[1].format_state() == "off blocked"
