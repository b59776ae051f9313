"""Runs a robot and a base station in two network namespaces, and takes their link down and up again.

Usage: unshare --map-root-user --net python two_hosts.py DIRECTORY, where DIRECTORY has profile.yaml.

This process is the base station. The robot runs the profile twice: under /near with its own alarm node, and
under /far with the base station's. Its camera stalls during the outage, which lasts until the DDS leases have
expired. Its duration and the alarms that the base station received are printed as JSON.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from grid_perception.msg import AlarmList

from grid_perception.journal.database import open_journal
from grid_perception.nodes.process import spin_background_node
from ros_rig import Rig, create_image_message, wait_until
from synthetic_images import render_red_boxes

NAMESPACES = ("near", "far")


def run_camera():
    """Publish images until the process is killed, and print the discovery and loss of the base station."""

    def create_frame(index):
        return create_image_message(render_red_boxes(seed=index), time.time_ns())

    with spin_background_node("camera") as node:
        rig = Rig(node, None, None)
        with rig.stream_messages(rig.create_camera(), create_frame, period_s=0.25):
            wait_until(lambda: node.count_publishers("/far/alarm_node/alarms"), "the base station")
            print("discovered", flush=True)
            wait_until(lambda: not node.count_publishers("/far/alarm_node/alarms"), "the lease to expire")
            print("lease expired", flush=True)
            signal.pause()


def list_camera_alarm_states(journal_directory):
    """Return whether each open `camera_blind` alarm in a journal is active."""
    with open_journal(journal_directory) as journal:
        return [alarm.active for alarm in journal.read_alarms() if alarm.kind == "camera_blind"]


def run_ip_commands(*commands, prefix=()):
    """Run `commands` with `ip -batch`, after the command prefix that selects a network namespace."""
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def create_robot_namespace(cleanup):
    """Create the robot's namespace and its link, and return the command prefix that enters it.

    The robot gets its own /dev/shm, since DDS would otherwise bypass the link through shared memory.
    """
    script = "mount -t tmpfs robot /dev/shm && echo && exec cat"
    owner = cleanup.enter_context(
        subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    )
    assert owner.stdout.readline(), "the robot's namespace could not be created"
    robot_prefix = ["nsenter", "--target", str(owner.pid), "--net", "--mount", f"--wd={Path.cwd()}"]
    run_ip_commands(f"link add base type veth peer name robot netns {owner.pid}")
    for interface, address, prefix in (("base", "192.0.2.1", ()), ("robot", "192.0.2.2", robot_prefix)):
        run_ip_commands(
            f"address add {address}/24 dev {interface}",
            f"link set {interface} up",
            "link set lo up",
            prefix=prefix,
        )
    return robot_prefix


def run_base_station(directory):
    """Run the outage scenario, with the profile, journals and logs in `directory`."""
    active_interfaces = subprocess.check_output(["ip", "-brief", "address", "show", "up"])
    assert not active_interfaces, "this script must run in a new network namespace"
    # Subnet discovery is safe here, because the two namespaces have no other interface.
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="SUBNET", ROS_LOCALHOST_ONLY="0")
    with contextlib.ExitStack() as cleanup:
        robot_prefix = create_robot_namespace(cleanup)
        rig = Rig(cleanup.enter_context(spin_background_node("base")), directory, cleanup)
        run_command = [sys.executable, "-m", "grid_perception", "run", directory / "profile.yaml"]
        rig.start_process(*robot_prefix, *run_command, "namespace:=near", f"data_dir:={directory / 'near'}")
        rig.start_process(*robot_prefix, *run_command, "namespace:=far", "only:=detectors")
        rig.start_process(*run_command, "namespace:=far", "only:=alarms", f"data_dir:={directory / 'far'}")
        camera = rig.start_process(*robot_prefix, sys.executable, __file__)
        cleanup.callback(camera.kill)  # signal.pause() does not return if another thread receives the signal.
        alarm_lists = {
            namespace: rig.collect_messages(AlarmList, f"/{namespace}/alarm_node/alarms", latched=True)
            for namespace in NAMESPACES
        }

        def get_alarms(namespace):
            """Return whether each kind in the latest alarm list of `namespace` is active."""
            messages = alarm_lists[namespace]
            return {alarm.kind: alarm.active for alarm in messages[-1].alarms} if messages else {}

        wait_until(
            lambda: all(get_alarms(namespace).get("no_helmet") for namespace in NAMESPACES),
            "an alarm from both alarm nodes",
        )
        wait_until(lambda: "discovered" in camera.log, "the camera to discover the base station")
        run_ip_commands("link set base down")
        outage_start_s = time.monotonic()
        camera.send_signal(signal.SIGSTOP)
        wait_until(lambda: list_camera_alarm_states(directory / "near") == [True], "camera_blind")
        camera.send_signal(signal.SIGCONT)
        wait_until(lambda: list_camera_alarm_states(directory / "near") == [False], "camera_blind to clear")
        wait_until(lambda: "lease expired" in camera.log, "the robot to remove the base station")
        wait_until(
            lambda: not rig.node.count_publishers("/far/safety_detector/observations"),
            "the base station to remove the robot",
        )
        wait_until(lambda: get_alarms("far").get("detector_silent"), "detector_silent at the base station")
        alarms_during = {namespace: get_alarms(namespace) for namespace in NAMESPACES}
        outage_s = time.monotonic() - outage_start_s
        run_ip_commands("link set base up")
        wait_until(lambda: "camera_blind" in get_alarms("near"), "the robot's alarm list")
        wait_until(lambda: not get_alarms("far")["detector_silent"], "detector_silent to clear")
        alarms_after = {namespace: get_alarms(namespace) for namespace in NAMESPACES}
        print(json.dumps({"during": alarms_during, "after": alarms_after, "outage_s": outage_s}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_base_station(Path(sys.argv[1]))
    else:
        run_camera()
