import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from alarm_driver import AlarmDriver, FakeDetection
from benchmarks.simulated_flights import ORIGIN, build_line_site
from grid_perception.alarms.records import OperatorCommand
from grid_perception.cli import build_app
from grid_perception.core.errors import UserError
from grid_perception.geometry.poses import Pose
from grid_perception.journal.files import JOURNAL_NAME


def run_command(*arguments):
    arguments = [str(argument) for argument in arguments]
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False).output


def start_engine_with_alarm(data_dir, class_name="fuse_open"):
    driver = AlarmDriver(data_dir)
    driver.feed_frames([FakeDetection(class_name)], is_photo=True)
    return driver.engine


def test_subcommands_move_alarm_from_raised_to_closed(tmp_path):
    def run_alarms_command(*options):
        return run_command("alarms", *options, "--data-dir", tmp_path)

    start_engine_with_alarm(tmp_path).close()
    assert "A drop-out fuse is open" in run_alarms_command()
    run_alarms_command("acknowledge", "all", "--user", "[bold]day shift")
    assert "[bold]day shift" in run_alarms_command("list")
    with pytest.raises(UserError, match="max_shelve_s"):
        run_alarms_command("shelve", "alarm-1", "--minutes", "10000")
    for action in ("shelve", "restore", "out-of-service", "close"):
        run_alarms_command(action, "alarm-1")
    assert run_alarms_command("--json") == ""
    states = [json.loads(line)["state"] for line in run_alarms_command("history").splitlines()]
    assert states == [
        "unacknowledged",
        "acknowledged",
        "shelved",
        "unacknowledged",
        "out_of_service",
        "normal",
    ]


def test_list_names_the_tower_near_the_camera(tmp_path):
    driver = AlarmDriver(tmp_path, build_line_site(2, 200))
    driver.move_to(Pose(ORIGIN.longitude_deg, ORIGIN.latitude_deg, gps=True))
    driver.feed_frames([FakeDetection("insulator_broken")], is_photo=True)
    driver.engine.close()
    assert "An insulator is broken near East N1" in run_command("alarms", "--data-dir", tmp_path)


def test_reject_suppresses_an_alarm_and_confirm_reverses_that(tmp_path):
    start_engine_with_alarm(tmp_path).close()
    for action, expected in (
        ("reject", ["suppressed", "rejected"]),
        ("confirm", ["acknowledged", "confirmed"]),
    ):
        run_command("alarms", action, "alarm-1", "--data-dir", tmp_path)
        summary = json.loads(run_command("alarms", "--json", "--data-dir", tmp_path))
        assert [summary["state"], summary["verdict"]] == expected


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    engine = start_engine_with_alarm(tmp_path)
    engine.execute_command(OperatorCommand(verb="acknowledge", target="all", user="a\x1b[2J\x9b\nb"))
    engine.close()
    assert r"a\x1b[2J\x9b\nb" in run_command("alarms", "--data-dir", tmp_path)
    run_command("alarms", "shelve", "alarm-1", "--user", "张\x1b\udcff", "--data-dir", tmp_path)
    assert r"张\x1b\udcff" in run_command("alarms", "--data-dir", tmp_path)


def test_default_journal_is_the_only_one_or_the_running_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    root_directory = tmp_path / "grid_perception"
    engine = start_engine_with_alarm(root_directory / "fleet" / "robot1")
    assert "fuse is open" in run_command("alarms")
    start_engine_with_alarm(root_directory, "broken_strand").close()
    assert "fuse is open" in run_command("alarms")
    run_command("report", "--output", tmp_path)
    assert "fuse is open" in (tmp_path / "report.html").read_text()
    engine.close()
    with pytest.raises(UserError, match=r"--data-dir .*/fleet/robot1"):
        run_command("alarms")


@pytest.fixture
def public_directory():
    """Yield a directory that every user can reach, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        yield Path(directory)


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids="".join)
def test_read_only_journal_is_listed_and_reported(tmp_path, public_directory, suffixes):
    engine = start_engine_with_alarm(tmp_path)
    if "-wal" not in suffixes:
        engine.close()
    data_dir = public_directory / "read only?"
    data_dir.mkdir()
    for suffix in suffixes:
        shutil.copy(tmp_path / f"{JOURNAL_NAME}{suffix}", data_dir)
        (data_dir / f"{JOURNAL_NAME}{suffix}").chmod(0o444)
    data_dir.chmod(0o555)
    user_id = os.geteuid()
    os.seteuid(user_id or 65534)  # File modes do not restrict root.
    try:
        assert "fuse is open" in run_command("alarms", "--data-dir", data_dir)
        run_command("report", data_dir, "--output", public_directory)
        with pytest.raises(UserError, match="read-only"):
            run_command("alarms", "close", "alarm-1", "--user", "operator", "--data-dir", data_dir)
    finally:
        os.seteuid(user_id)
        data_dir.chmod(0o755)
    assert "fuse is open" in (public_directory / "report.html").read_text()
    assert len(list(data_dir.iterdir())) == len(suffixes)
