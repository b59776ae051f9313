"""End-to-end test: a rendered switch, a simulated RTU, the real nodes and models, and both outputs."""

import asyncio
import json
import sys
import time
from contextlib import ExitStack, closing

import pytest

from ros_rig import create_image_message, wait_until

pytest.importorskip("rclpy", reason="needs ROS")
pytest.importorskip("hat.drivers", reason="needs the iec104 extra")

import rendered_patrol
from benchmarks.gateway_rig import HOST, MOSQUITTO, TOPIC, Broker, Subscriber, find_free_port
from grid_perception.core.errors import UserError
from grid_perception.gateway.iec104.commissioning import monitor_station
from grid_perception.gateway.settings import RtuSettings
from grid_perception.sources.photos import encode_jpeg

# Q1 is on and Q2 is off, but the RTU reports both as on.
POINTS = [{"ioa": 1001, "asset": "Q1"}, {"ioa": 1002, "asset": "Q2"}]


def write_files(directory, pixels, broker_port, rtu_port, server_port):
    """Write a profile, a site file without expected positions, and the gateway's configuration."""
    _, ground_truths = rendered_patrol.render_station(0, has_faults=False)
    assets = [
        {"name": point["asset"], "box": list(map(float, truth.xyxy)), "positions": {"off": 0, "on": 90}}
        for point, truth in zip(POINTS, ground_truths)
    ]
    station = {"common_address": 1, "points": POINTS}
    documents = {
        "profile": {"detectors": ["switch"], "alarms": {"input_stale": {"delay_s": 1}, "start_up_s": 3600}},
        "site": {"stations": [{"name": "Bay", "picture": "bay.jpg", "assets": assets}]},
        "gateway": {
            "mqtt": {"host": HOST, "port": broker_port, "topic": TOPIC},
            "rtu": {**station, "host": HOST, "port": rtu_port},
            "server": {**station, "port": server_port},
            "link_timeout_s": 1,
        },
    }
    (directory / "bay.jpg").write_bytes(encode_jpeg(pixels))
    for name, document in documents.items():
        (directory / f"{name}.yaml").write_text(json.dumps(document))


def interrogate_server(port):
    lines = []
    try:
        asyncio.run(monitor_station(RtuSettings(host=HOST, port=port, common_address=1), False, lines.append))
    except UserError:
        return set()
    return set(lines)


@pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")
def test_mismatch_with_rtu_reaches_mqtt_and_server_and_dead_rtu_alarms(ros):
    def find_raised_events(kind, text=""):
        events = (event for event in subscriber.list_payloads("events") if event["event"] == "raised")
        return [e for e in events if e["alarm"]["kind"] == kind and text in e["alarm"]["message"]]

    def create_frame(index):
        return create_image_message(frames[index % len(frames)], time.time_ns())

    frames = [rendered_patrol.capture_image(0, has_faults=False, seed=seed) for seed in range(3)]
    with ExitStack() as stack:
        broker = stack.enter_context(closing(Broker(ros.directory)))
        subscriber = stack.enter_context(closing(Subscriber(broker.port)))
        rtu_port, server_port = find_free_port(), find_free_port()
        write_files(ros.directory, frames[0], broker.port, rtu_port, server_port)
        command = "-m", "grid_perception", "iec104", "simulate", "--port", rtu_port, "1001=on", "1002=on"
        rtu = ros.start_process(sys.executable, *command)
        diagnostics = ros.monitor_diagnostics("bay/gateway")
        files = {name: ros.directory / f"{name}.yaml" for name in ("site", "gateway")}
        ros.run_profile(ros.directory / "profile.yaml", namespace="bay", camera_topic="/camera", **files)
        wait_until(lambda: diagnostics.get_value("journal") == "up", "the alarm node's journal")
        with ros.stream_messages(ros.create_camera("/camera"), create_frame, period_s=0.5):
            (event,) = wait_until(lambda: find_raised_events("switch_mismatch"), "the mismatch on MQTT")
            expected_lines = {"1 on", "101 off", "102 on", "1001 on", "1002 off"}
            wait_until(
                lambda: expected_lines <= interrogate_server(server_port), "the mismatch on the server"
            )
            switches = wait_until(lambda: subscriber.get_latest("switches")["switches"], "the switches")
        assert event["alarm"]["asset"] == "Q2"
        assert "off, but SCADA reports on" in event["alarm"]["message"]
        assert (switches["Q2"]["position"], switches["Q2"]["validity"]) == ("off", "good")
        wait_until(lambda: subscriber.list_messages(f"images/{event['evidence']['image']}"), "the evidence")

        rtu.kill()
        wait_until(lambda: find_raised_events("input_stale", "SCADA input"), "the stale positions")
        wait_until(lambda: find_raised_events("input_stale", "RTU input"), "the dead link")
        diagnostics.wait_for_message(f"rtu: {HOST}:{rtu_port}: Connection refused")
        assert diagnostics.get_value("rtu") == "down"
        assert "site file" not in diagnostics.get_value("message")
        assert {"1 off", "3 off", "4 on"} <= interrogate_server(server_port)
