"""Tests of both IEC 60870-5-104 roles against a scripted peer, which uses no protocol library."""

import datetime
import shutil
import socket
import struct
import subprocess
from types import SimpleNamespace

import pytest

pytest.importorskip("hat.drivers")

from benchmarks.gateway_rig import HOST, find_free_port, write_event
from ros_rig import TIMEOUT_S, wait_until

START_REQUEST, START_REPLY, STOP_REQUEST, STOP_REPLY, TEST_REQUEST, TEST_REPLY = (
    0x07,
    0x0B,
    0x13,
    0x23,
    0x43,
    0x83,
)
INTERROGATION = bytes([100, 1, 6, 0, 7, 0, 0, 0, 0, 20])  # of common address 7
POINTS = [{"ioa": 1001, "asset": "Q1"}, {"ioa": 1002, "asset": "Q2"}, {"ioa": 70000, "asset": "Q3"}]


class Peer:
    """One end of a connection. `received_frames` has every frame that the gateway sent."""

    def __init__(self, peer_socket):
        peer_socket.settimeout(TIMEOUT_S)
        self.socket = peer_socket
        self.received_frames = []
        self.received_count = 0  # of I-frames
        self._sent_count = 0
        self._reader = peer_socket.makefile("rb")

    def close(self):
        self._reader.close()
        self.socket.close()

    def send_control(self, function):
        self.socket.sendall(bytes([0x68, 4, function, 0, 0, 0]))

    def send_asdu(self, asdu):
        numbers = self._sent_count % 32768 * 2, self.received_count % 32768 * 2
        self.socket.sendall(struct.pack("<BBHH", 0x68, len(asdu) + 4, *numbers) + asdu)
        self._sent_count += 1

    def receive_frame(self):
        """Return the next frame, or b"" once the gateway has closed the connection."""
        header = self._reader.read(2)
        if not header:
            return b""
        frame = header + self._reader.read(header[1])
        self.received_frames.append(frame)
        self.received_count += frame[2] & 1 == 0
        return frame

    def receive_asdu(self):
        """Return and acknowledge the next ASDU."""
        while (frame := self.receive_frame())[2] & 1:
            if frame[2] == TEST_REQUEST:
                self.send_control(TEST_REPLY)
        self.socket.sendall(struct.pack("<BBHH", 0x68, 4, 1, self.received_count % 32768 * 2))
        return frame[6:]

    def answer_interrogation(self, *asdus):
        request = self.receive_asdu()
        for asdu in (set_cause(request, 7), *asdus, set_cause(request, 10)):
            self.send_asdu(asdu)

    def interrogate(self):
        self.send_asdu(INTERROGATION)
        while self.receive_asdu() != set_cause(INTERROGATION, 10):
            pass


def set_cause(asdu, cause):
    return asdu[:2] + bytes([cause]) + asdu[3:]


def build_asdu(type_id, cause, values, tag=b"", common_address=7):
    objects = b"".join(ioa.to_bytes(3, "little") + bytes([value]) + tag for ioa, value in values.items())
    return bytes([type_id, len(values), cause, 0, common_address, 0]) + objects


def build_time_tag(age_s):
    tag = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=age_s)
    return struct.pack("<HBBBBB", tag.second * 1000, tag.minute, tag.hour, tag.day, tag.month, tag.year % 100)


def dissect_frames(directory, frames, *fields):
    """Return the values of `fields` that tshark finds in each frame, as lists of strings."""
    if not shutil.which("tshark"):
        pytest.skip("needs tshark")
    (directory / "frames.txt").write_text("".join(f"0000 {frame.hex(' ')}\n" for frame in frames))
    subprocess.run(
        ["text2pcap", "-q", "-T", "2404,50000", "frames.txt", "frames.pcap"], cwd=directory, check=True
    )
    options = [f"-eiec60870_asdu.{field}" for field in fields]
    command = ["tshark", "-n", "-r", "frames.pcap", "-Tfields", "-Eaggregator=;", "-e_ws.malformed", *options]
    output = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout
    rows = [line.split("\t") for line in output.replace("True", "1").replace("False", "0").splitlines()]
    assert [row[0] for row in rows] == [""] * len(frames)
    return [
        SimpleNamespace(**{f.replace(".", "_"): v.split(";") for f, v in zip(fields, row[1:])})
        for row in rows
    ]


@pytest.fixture
def rtu(start_gateway, close_later, published_positions):
    """Return the functions that start a gateway, accept its connection, and wait for its positions."""
    listener = close_later(socket.create_server((HOST, 0)))
    listener.settimeout(TIMEOUT_S)
    defaults = {"host": HOST, "port": listener.getsockname()[1], "common_address": 7, "points": POINTS}

    def accept(reply=START_REPLY):
        peer = close_later(Peer(listener.accept()[0]))
        assert peer.receive_frame()[2] == START_REQUEST
        if reply:
            peer.send_control(reply)
        return peer

    def wait_for_positions(*positions):
        expected = dict(zip(("Q1", "Q2", "Q3"), positions))
        wait_until(lambda: published_positions and published_positions[-1][0] == expected, expected)

    return SimpleNamespace(
        start=lambda **fields: start_gateway(rtu={"t3_s": 3600, "t1_s": 255, **defaults, **fields}),
        accept=accept,
        wait_for_positions=wait_for_positions,
    )


@pytest.fixture
def server(start_gateway, close_later):
    """Return the functions that start a gateway, and connect a master to it."""
    port = find_free_port()

    def start(**fields):
        gateway = start_gateway(
            server={"port": port, "common_address": 7, "points": POINTS, "t1_s": 255, "t3_s": 3600, **fields}
        )
        wait_until(lambda: "no master" in gateway.get_link_states()["server"].cause, "the server to listen")
        return gateway

    def connect(source_host=HOST, is_started=True):
        peer = close_later(Peer(socket.create_connection((HOST, port), source_address=(source_host, 0))))
        if is_started:
            peer.send_control(START_REQUEST)
            assert peer.receive_frame()[2] == START_REPLY
        return peer

    return SimpleNamespace(start=start, connect=connect, port=port)


def measure_switch(gateway, asset, double_point):
    state = SimpleNamespace(
        asset=asset,
        position="",
        double_point=double_point,
        validity=2,
        expected="",
        verification="",
        angle_deg=0,
    )
    gateway.switches.update_switches([state], age_s=0)


def test_client_follows_changes_and_quality_and_sends_only_interrogations(rtu, tmp_path):
    gateway = rtu.start()
    peer = rtu.accept()
    sequence = bytes([3, 0x82, 20, 0, 7, 0, 0xE9, 3, 0, 2, 1])  # double points 1001 and 1002
    peer.answer_interrogation(sequence, build_asdu(1, 20, {70000: 1, 5: 1}))
    rtu.wait_for_positions("on", "off", "on")
    assert gateway.get_link_states()["rtu"].state == "up"
    peer.send_asdu(build_asdu(200, 3, {1002: 2}))  # a private type
    peer.send_asdu(build_asdu(3, 0x83, {1002: 2}))  # the test bit
    peer.send_asdu(build_asdu(3, 3, {1002: 2}, common_address=8))
    peer.send_asdu(build_asdu(45, 6, {1002: 1}))  # a command
    peer.send_asdu(build_asdu(2, 3, {70000: 0}, tag=bytes(3)))
    peer.send_asdu(build_asdu(31, 3, {1001: 0}, tag=bytes(7)))  # no valid date
    rtu.wait_for_positions("intermediate", "off", "off")
    for quality_bit in (0x10, 0x20, 0x40, 0x80):
        peer.send_asdu(build_asdu(3, 3, {1001: 2}))
        rtu.wait_for_positions("on", "off", "off")
        peer.send_asdu(build_asdu(3, 3, {1001: 2 | quality_bit}))
        rtu.wait_for_positions("", "off", "off")
    gateway.close()
    while peer.receive_frame():
        pass
    rows = dissect_frames(tmp_path, peer.received_frames, "typeid", "causetx", "addr", "qoi")
    assert [list(vars(row).values()) for row in rows if row.typeid != [""]] == [
        [["100"], ["6"], ["7"], ["20"]]
    ]


def test_client_confirms_late_event_and_restart_by_interrogation(rtu):
    gateway = rtu.start()
    peer = rtu.accept()
    peer.answer_interrogation(build_asdu(3, 20, {1001: 2, 1002: 2, 70000: 2}))
    rtu.wait_for_positions("on", "on", "on")
    peer.send_asdu(build_asdu(31, 3, {1001: 1}, tag=build_time_tag(age_s=3600)))
    rtu.wait_for_positions("", "on", "on")
    peer.answer_interrogation(build_asdu(3, 20, {1001: 2, 1002: 1}))
    rtu.wait_for_positions("on", "off", "")
    assert "such as IOA 70000" in "".join(gateway.list_warnings())
    peer.send_asdu(build_asdu(70, 4, {0: 0}))  # end of initialization
    rtu.wait_for_positions("", "", "")
    peer.answer_interrogation(build_asdu(3, 20, {1001: 1, 1002: 1, 70000: 1}))
    rtu.wait_for_positions("off", "off", "off")


@pytest.mark.parametrize(
    "asdu", [None, b"\x03", build_asdu(3, 3, {1001: 2})[:-1], build_asdu(31, 3, {1001: 2}, tag=bytes(9))]
)
def test_client_invalidates_and_reconnects_after_close_or_malformed_asdu(rtu, asdu):
    rtu.start()
    peer = rtu.accept()
    peer.answer_interrogation(build_asdu(3, 20, {1001: 2, 1002: 2, 70000: 2}))
    rtu.wait_for_positions("on", "on", "on")
    if asdu:
        peer.send_asdu(asdu)
    else:
        peer.close()
    rtu.wait_for_positions("", "", "")
    rtu.accept().answer_interrogation(build_asdu(3, 20, {1001: 1}))
    rtu.wait_for_positions("off", "", "")


def test_client_keeps_other_stations_when_one_refuses(rtu):
    gateway = rtu.start(points=[*POINTS[:2], {**POINTS[2], "common_address": 8}])
    peer = rtu.accept()
    peer.answer_interrogation(build_asdu(3, 20, {1001: 2, 1002: 1}))
    peer.send_asdu(set_cause(peer.receive_asdu(), 0x40 | 46))
    rtu.wait_for_positions("on", "off", "")
    assert "common address 8 was refused with cause 46" in "".join(gateway.list_warnings())


@pytest.mark.parametrize(
    ("reply", "fields", "cause"),
    [
        (None, {"t1_s": 0.2, "t2_s": 0.1}, "no answer"),
        (0xFF, {}, "does not speak"),
        (START_REPLY, {"interrogation_timeout_s": 0.1}, "did not finish"),
    ],
)
def test_client_reports_unresponsive_rtu(rtu, caplog, reply, fields, cause):
    rtu.start(**fields)
    rtu.accept(reply)
    rtu.wait_for_positions("", "", "")
    assert cause in caplog.text


def test_client_detects_silent_connection_by_test_frame(rtu):
    rtu.start(t1_s=1, t2_s=0.5, t3_s=0.1)
    peer = rtu.accept()
    peer.answer_interrogation(build_asdu(3, 20, {1001: 2}))
    while peer.receive_frame():
        pass
    rtu.wait_for_positions("", "", "")


def test_server_frames_match_tshark(server, data_dir, tmp_path):
    write_event(data_dir, 1, is_open=True)
    extra_points = [{"ioa": ioa, "asset": "unseen"} for ioa in range(2000, 2100)]
    gateway = server.start(points=POINTS + extra_points)
    peer = server.connect()
    start_time = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0, tzinfo=None)
    measure_switch(gateway, "Q3", 1)
    while peer.receive_asdu()[0] != 31:
        pass
    del peer.received_frames[:-1]
    end_time = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
    peer.interrogate()
    peer.send_asdu(build_asdu(46, 6, {1001: 2}))
    while peer.receive_asdu()[0] != 46:
        pass
    fields = ["typeid", "causetx", "nega", "addr", "ioa", "siq.spi", "siq.iv", "diq.dpi", "diq.iv", "diq.nt"]
    time_fields = [f"cp56time.{name}" for name in ("year", "month", "day", "hour", "min", "ms")]
    rows = dissect_frames(tmp_path, peer.received_frames, *fields, *time_fields)
    change, confirmation, singles, *doubles, termination, refusal = (
        row for row in rows if row.typeid[0] not in ("", "30")
    )
    assert (change.causetx, change.addr, change.ioa, change.diq_dpi, change.diq_iv) == (
        ["3"],
        ["7"],
        ["70000"],
        ["1"],
        ["0"],
    )
    year, *units, milliseconds = (int(getattr(change, name.replace(".", "_"))[0]) for name in time_fields)
    assert (
        start_time
        <= datetime.datetime(2000 + year, *units) + datetime.timedelta(milliseconds=milliseconds)
        <= end_time
    )
    replies = [(*row.typeid, *row.causetx, *row.nega) for row in (confirmation, termination, refusal)]
    assert replies == [("100", "7", "0"), ("100", "10", "0"), ("46", "44", "1")]
    assert (singles.causetx, set(singles.siq_iv)) == (["20"], {"0"})
    assert [ioa for ioa, value in zip(singles.ioa, singles.siq_spi) if value == "1" and int(ioa) > 100] == [
        "103"
    ]
    values = {
        int(ioa): rest for row in doubles for ioa, *rest in zip(row.ioa, row.diq_dpi, row.diq_iv, row.diq_nt)
    }
    assert (len(doubles), len(values)) == (2, 103)
    assert "103 points stay invalid" in "".join(gateway.list_warnings())
    assert values.pop(70000)[:2] == ["1", "0"]
    assert {tuple(value) for value in values.values()} == {("3", "1", "1")}


def test_server_refuses_everything_but_general_interrogation(server):
    server.start()
    peer = server.connect()
    refusals = {
        **{
            build_asdu(type_id, 6, {1001: 1}): 44
            for type_id in (*range(45, 65), 101, 102, 103, 105, 110, 200)
        },
        INTERROGATION[:4] + b"\x08" + INTERROGATION[5:]: 46,
        set_cause(INTERROGATION, 8): 45,
        INTERROGATION[:6] + b"\x01" + INTERROGATION[7:]: 47,
        INTERROGATION[:-1] + b"\x15": 7,
    }
    for request, cause in refusals.items():
        peer.send_asdu(request)
        assert peer.receive_asdu() == set_cause(request, 0x40 | cause)
    peer.send_asdu(INTERROGATION[:4] + b"\xff\xff" + INTERROGATION[6:])
    assert peer.receive_asdu() == set_cause(INTERROGATION, 7)


def test_server_disconnects_unlisted_peer_before_sending(server):
    gateway = server.start(allowed_peers=["127.0.0.2"])
    assert server.connect(is_started=False).receive_frame() == b""
    assert "127.0.0.1: it is not in allowed_peers" in "".join(gateway.list_warnings())
    server.connect("127.0.0.2").interrogate()
    wait_until(lambda: gateway.get_link_states()["server"].state == "up", "the link to be up")


def test_server_holds_change_from_stopdt_until_startdt(server):
    gateway = server.start()
    active_peer, peer = server.connect(), server.connect()
    peer.send_control(STOP_REQUEST)
    while peer.receive_frame()[2] != STOP_REPLY:
        pass
    measure_switch(gateway, "Q1", 2)
    change = active_peer.receive_asdu()
    peer.send_control(START_REQUEST)
    assert peer.receive_frame()[2] == START_REPLY
    assert peer.receive_asdu()[:10] == change[:10] == build_asdu(31, 3, {1001: 2})


def test_server_stops_at_k_frames_and_closes_after_t1(server):
    server.start(k=2, w=1, t1_s=0.3, t2_s=0.1)
    peer = server.connect()
    peer.send_asdu(INTERROGATION)
    while peer.receive_frame():
        pass
    assert peer.received_count == 2


def test_server_retries_occupied_port(start_gateway):
    with socket.create_server((HOST, 0)) as occupant:
        gateway = start_gateway(server={"port": occupant.getsockname()[1], "common_address": 7})
        wait_until(lambda: "already in use" in gateway.get_link_states()["server"].cause, "the fault")
    wait_until(lambda: "no master" in gateway.get_link_states()["server"].cause, "the server to listen")


@pytest.mark.slow
def test_sequence_numbers_wrap_in_both_directions(server):
    server.start(k=512, w=256)
    peer = server.connect()
    peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    request = build_asdu(45, 6, {1: 1})
    while peer.received_count <= 32768:
        for _ in range(200):
            peer.send_asdu(request)
        expected_count = peer.received_count + 200
        while peer.received_count < expected_count:
            assert peer.receive_frame()
    assert peer.received_frames[-1][2:6] == struct.pack("<HH", 2 * 31, 2 * 32)
    peer.interrogate()


def test_server_disconnects_masters_when_journal_thread_stalls(server, monkeypatch):
    gateway = server.start()
    peer = server.connect()
    monkeypatch.setattr("grid_perception.gateway.service._MAX_OUTPUT_AGE_S", 0)
    assert peer.receive_frame() == b""
    assert "has stalled" in "".join(gateway.list_warnings())
