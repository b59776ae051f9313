"""Tests of the alarm list, commands, images and reports, over HTTP and without a node."""

import base64
import io
import re
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from console_rig import JPEG, PICTURE, Client, create_alarm, open_console, read_alarm, write_journal
from grid_perception.alarms.structure_coverage import PHOTOGRAPHED_METADATA
from grid_perception.console import evidence
from grid_perception.console.journal_source import open_sources
from grid_perception.core.errors import UserError
from grid_perception.site.structures import StructureLocation
from grid_perception.sources.photos import decode_photo, encode_jpeg, read_photo
from ros_rig import TIMEOUT_S, wait_until


def list_ids(client, query=""):
    return [row["id"] for row in client.list_rows(query)]


def test_two_journals_give_one_list_with_most_urgent_first(tmp_path):
    left = write_journal(
        tmp_path / "left/data", [create_alarm(1, "plate_unsealed"), create_alarm(2, acknowledged=True)]
    )
    right = write_journal(tmp_path / "right/data", [create_alarm(1, "fuse_open"), create_alarm(2)])
    with open_console(left, right, left / "journal.sqlite3") as client:
        rows = client.list_rows()
        assert [(row["source"], row["id"]) for row in rows] == [
            (1, "alarm-2"),
            (0, "alarm-2"),
            (1, "alarm-1"),
            (0, "alarm-1"),
        ]
        status = client.get_json("/api/status")
        assert [source["name"] for source in status["sources"]] == ["left/data", "right/data"]
        assert (status["active"]["high"], status["unacknowledged"]["high"]) == (2, 1)
        assert client.send_command("close", rows[:1]).json == {"failures": []}
    assert (read_alarm(left, "alarm-2").active, read_alarm(right, "alarm-2").active) == (True, False)


def test_filters_select_rows_and_floods_share_one(tmp_path):
    flood = [create_alarm(number, group="flood:strand_defect") for number in range(10, 130)]
    alarms = [
        create_alarm(1, "fuse_open", note="Work Order 7"),
        create_alarm(2, out_of_service=True),
        create_alarm(3, active=False, acknowledged=True),
        create_alarm(4, acknowledged=True, placement=StructureLocation(line="East", structure="N12")),
    ]
    with open_console(write_journal(tmp_path, alarms + flood)) as client:
        assert [(row["id"], row["member_count"]) for row in client.list_rows()] == [
            ("alarm-10", 120),
            ("alarm-4", 1),
            ("alarm-1", 1),
        ]
        for query, expected_ids in {
            "view=unacknowledged": ["alarm-10", "alarm-1"],
            "view=suppressed": ["alarm-2"],
            "view=closed": ["alarm-3"],
            "priority=medium": ["alarm-1"],
            "search=7+order": ["alarm-1"],
            "search=n12": ["alarm-4"],
            "source=1": [],
        }.items():
            assert list_ids(client, query) == expected_ids
        last_page = client.get_json("/api/alarms?kind=strand_defect&offset=5000")
        assert (last_page["row_count"], last_page["offset"], len(last_page["rows"])) == (121, 100, 21)

        target = {
            "source": 0,
            "id": "alarm-10",
            "version": client.list_rows()[0]["version"],
            "includes_flood": True,
        }
        client.send_request("/api/commands", {"action": "acknowledge", "targets": [target], "user": "Li"})
        assert list_ids(client, "view=unacknowledged") == ["alarm-1"]


def test_only_new_high_priority_alarm_is_annunciated(tmp_path):
    with open_console(write_journal(tmp_path)) as client:
        for number, kind in enumerate(["fuse_open", "strand_defect"], 1):
            assert client.get_json("/api/status")["annunciation_revision"] == 0
            write_journal(tmp_path, [create_alarm(number, kind)])
            wait_until(lambda number=number: len(client.list_rows()) == number, "the new alarm")
        assert client.get_json("/api/status")["annunciation_revision"] > 0


def test_command_on_outdated_version_fails_only_for_that_alarm(tmp_path):
    with open_console(write_journal(tmp_path, [create_alarm(number) for number in (1, 2, 3)])) as client:
        rows = client.list_rows()
        client.send_command("shelve", rows[:1], user="Wang", note="first\x1b", duration_s=600)
        write_journal(tmp_path, [create_alarm(2, raised_ns=5)])
        failures = client.send_command("close", rows).json["failures"]
        assert [failure["error"].split(". ")[0] for failure in failures] == [
            "Wang has just changed alarm-1, which is now shelved",
            "alarm-2 has been raised again",
        ]
        assert [read_alarm(tmp_path, row["id"]).active for row in rows] == [True, True, False]
        assert (
            "max_shelve_s"
            in client.send_command("shelve", failures[:1], duration_s=1e9).json["failures"][0]["error"]
        )
        assert client.send_command("close", failures).json == {"failures": []}
        history = client.get_json("/api/alarms/0/alarm-1")["history"]
        assert [(event["event"], event.get("user"), event.get("note")) for event in history] == [
            ("closed", "Li", ""),
            ("shelved", "Wang", "first\\x1b"),
            ("raised", None, None),
        ]


def test_expired_shelf_returns_to_list_without_a_node(tmp_path):
    with open_console(write_journal(tmp_path, [create_alarm(1)])) as client:
        client.send_command("shelve", client.list_rows(), duration_s=0.3)
        wait_until(lambda: list_ids(client, "view=unacknowledged") == ["alarm-1"], "the shelf to expire")
    assert read_alarm(tmp_path, "alarm-1").shelved_until_ns


def test_missing_journal_is_reported(tmp_path):
    with pytest.raises(UserError, match="holds no journal"):
        open_sources([tmp_path])
    with open_console(write_journal(tmp_path / "data", [create_alarm(1)])) as client:
        (tmp_path / "data").rename(tmp_path / "moved")
        wait_until(lambda: client.get_json("/api/status")["sources"][0]["error"], "the error")
        assert (
            "holds no journal"
            in client.send_command("close", client.list_rows()).json["failures"][0]["error"]
        )
        (tmp_path / "moved").rename(tmp_path / "data")
        wait_until(lambda: not client.get_json("/api/status")["sources"][0]["error"], "the recovery")


@pytest.mark.parametrize(
    ("metadata", "is_anonymized_again"),
    [({}, False), ({"settings": {"pixelate_faces": False}}, True), ({"has_unpixelated_images": True}, True)],
)
def test_images_stored_with_faces_are_anonymized_everywhere(
    tmp_path, monkeypatch, metadata, is_anonymized_again
):
    monkeypatch.setattr(evidence, "_anonymizer", lambda jpeg: encode_jpeg(decode_photo(jpeg) // 8))
    with open_console(write_journal(tmp_path, [create_alarm(1)], metadata=metadata)) as client:
        jpegs = [
            client.send_request(f"/api/alarms/0/alarm-1/{size}/{PICTURE}").body
            for size in ("images", "thumbnails")
        ]
        archive = zipfile.ZipFile(io.BytesIO(client.send_request("/api/sites/0/work-list.zip").body))
        page = client.send_request("/api/sites/0/report.html").body
        assert client.send_request("/api/alarms/0/alarm-1/images/other").status == 404
    jpegs += [archive.read(name) for name in archive.namelist() if name.endswith(".jpg")]
    jpegs += map(base64.b64decode, re.findall(rb"data:image/jpeg;base64,([\w+/=]+)", page))
    assert len(jpegs) >= 4
    assert {np.median(decode_photo(jpeg)) < 30 for jpeg in jpegs} == {is_anonymized_again}
    assert (jpegs[0] == JPEG) != is_anonymized_again


def test_real_anonymizer_hides_faces_of_unpixelated_journal(tmp_path, shared_data):
    pixels = read_photo(shared_data / "helmets/images/01103.webp").pixels
    jpeg = encode_jpeg(pixels, quality=95)
    write_journal(
        tmp_path, [create_alarm(1)], images={PICTURE: jpeg}, metadata={"has_unpixelated_images": True}
    )
    with open_console(tmp_path) as client:
        served_pixels = decode_photo(client.send_request(f"/api/alarms/0/alarm-1/images/{PICTURE}").body)
    changed_pixel_count = np.count_nonzero(np.abs(served_pixels.astype(int) - pixels).max(axis=2) > 40)
    assert changed_pixel_count > 200


def test_tower_is_normal_only_if_photographed_and_without_fault(tmp_path):
    structures = [{"name": f"N{index}", "latitude": 30, "longitude": 114 + index / 500} for index in range(4)]
    alarms = [
        create_alarm(1, placement=StructureLocation(structure="N0"), out_of_service=True),
        create_alarm(2, placement=StructureLocation(structure="N1"), verdict="rejected", acknowledged=True),
    ]
    metadata = {
        "site": {"stations": [], "structures": structures},
        PHOTOGRAPHED_METADATA: {"N0": 1, "N1": 1, "N2": 1},
    }
    with open_console(write_journal(tmp_path, alarms, metadata=metadata)) as client:
        site = client.get_json("/api/sites/0")
    assert [tower["result"] for tower in site["towers"]] == ["abnormal", "normal", "normal", "not_seen"]
    assert site["towers"][1]["point"] == pytest.approx([193, 0], abs=1)
    assert len(site["spans"]) == 3


def test_command_serves_journal_without_ros_until_terminated(tmp_path):
    program = "import sys; sys.modules['rclpy'] = None; from grid_perception.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        program,
        "console",
        write_journal(tmp_path, [create_alarm(1)]),
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert list_ids(Client(process.stdout.readline().split()[1])) == ["alarm-1"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(TIMEOUT_S) == 0
