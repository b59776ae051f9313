"""Navigates to each station of a site with Nav2, and requests its inspection from the alarm node."""

from __future__ import annotations

import math
import signal
import sys
import time
from typing import Any, Callable, Iterator

import rclpy
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped
from lifecycle_msgs.msg import State
from lifecycle_msgs.srv import GetState
from pydantic import Field
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from grid_perception.action import Inspect
from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.nodes.action_client import BlockingActionClient, spin_until
from grid_perception.nodes.pan_tilt import PanTiltClient, PanTiltSettings, lookup_robot_pose
from grid_perception.nodes.parameters import declare_settings
from grid_perception.site.model import Site, Station, load_site

_RESPONSE_TIMEOUT_S = 30.0  # for Nav2 and the alarm node, in addition to a goal's own timeout
_NAV2_START_TIMEOUT_S = 120.0
_NOT_AIMED_REASON = "the camera could not be aimed"
# Takes a goal pose and a timeout in seconds, and returns whether the robot reached the goal.
NavigateFunction = Callable[[PoseStamped, float], bool]


class PatrolSettings(StrictModel):
    """The parameters of the patrol node."""

    site: str = Field(default="", description="Path of the site file, whose stations are visited in order")
    laps: int = Field(default=1, ge=1, description="Number of passes through all the stations")
    drive_timeout_s: float = Field(
        default=600.0, gt=0, description="Navigation timeout, after which a station counts as unreachable"
    )
    inspect_timeout_s: float = Field(
        default=10.0, gt=0, description="Timeout for the inspection of a station's assets, or of one view's"
    )
    pan_tilt: PanTiltSettings = PanTiltSettings()


class Patrol:
    """A client of the alarm node's Inspect action that visits the stations in order."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._settings = declare_settings(node, PatrolSettings())
        if not self._settings.site:
            raise UserError("patrol needs the site parameter")
        self._site = load_site(self._settings.site)
        self._goal_poses = _build_goal_poses(self._site)
        self._pan_tilt = PanTiltClient(node, self._settings.pan_tilt) if self._site.has_views else None
        self._inspect_client = BlockingActionClient(node, Inspect, "alarm_node/inspect", _RESPONSE_TIMEOUT_S)

    def visit_stations(self, navigate_to_pose: NavigateFunction) -> bool:
        """Inspect every station, print the results, and return whether all were visited and normal.

        Raises:
            UserError: The alarm node or the pan-tilt controller is unavailable, or a goal failed.
        """
        self._inspect_client.wait_for_server()
        if self._pan_tilt:
            self._pan_tilt.wait_for_controller(_RESPONSE_TIMEOUT_S)
        all_normal = True
        for _ in range(self._settings.laps):
            for station in self._site.stations:
                has_arrived = navigate_to_pose(self._goal_poses[station.name], self._settings.drive_timeout_s)
                for view_name, failure_reason in self._aim_at_views(station, has_arrived):
                    result = self._request_inspection(station.name, view_name, bool(failure_reason))
                    all_normal = all_normal and result.all_normal
                    if not result.visited:
                        reason = failure_reason or "its pose was not confirmed"
                        print(station.name, view_name, "not_visited", reason, sep="\t", flush=True)
                    for asset in result.assets:
                        columns = station.name, asset.asset, asset.result, asset.detail or asset.position
                        print(*columns, sep="\t", flush=True)
        return all_normal

    def _aim_at_views(self, station: Station, has_arrived: bool) -> Iterator[tuple[str, str]]:
        """Aim the camera at each view in turn, and yield its name and why it cannot be inspected, or ""."""
        if not has_arrived:
            yield "", "the robot could not reach it"
        elif self._pan_tilt is None:
            yield "", ""
        elif not station.views:
            yield "", "" if self._pan_tilt.aim_camera(self._pan_tilt.home_direction) else _NOT_AIMED_REASON
        else:
            pose = lookup_robot_pose(self._node, self._site.frame_id)
            for view in station.views:
                assert view.direction is not None
                # Nav2's yaw error may be half the angle between two views. The correction may exceed a
                # joint's limit, so the direction without it is the second choice.
                directions = dict.fromkeys(
                    [view.direction.convert_to_pose(station.target_pose, pose), view.direction]
                )
                yield view.name, "" if any(map(self._pan_tilt.aim_camera, directions)) else _NOT_AIMED_REASON

    def _request_inspection(self, station_name: str, view_name: str, is_unreachable: bool) -> Any:
        timeout_s = self._settings.inspect_timeout_s
        goal = Inspect.Goal(
            station=station_name, view=view_name, timeout_s=timeout_s, unreachable=is_unreachable
        )
        response = self._inspect_client.run_goal(goal, timeout_s + _RESPONSE_TIMEOUT_S)
        failure = "the goal timed out" if response is None else response.result.message
        if failure:
            raise UserError(f"the alarm node did not inspect {station_name}: {failure}")
        return response.result


def _build_goal_poses(site: Site) -> dict[str, PoseStamped]:
    """Return the Nav2 goal of each station, by station name, after checking that `site` can be patrolled."""
    if not site.stations:
        raise UserError("the site file has no station to patrol")
    goals = {}
    for station in site.stations:
        for view in station.views:
            if view.direction is None:
                raise UserError(f"view {view.name} of station {station.name} needs pan_deg and tilt_deg")
        pose = station.target_pose
        if pose is None or pose.gps or pose.yaw_deg is None:
            raise UserError(f"station {station.name} needs a pose with x, y and yaw_deg for Nav2 to drive to")
        goal = PoseStamped()
        goal.header.frame_id = site.frame_id
        goal.pose.position.x, goal.pose.position.y = pose.x, pose.y
        half_yaw_rad = math.radians(pose.yaw_deg) / 2
        goal.pose.orientation.z, goal.pose.orientation.w = math.sin(half_yaw_rad), math.cos(half_yaw_rad)
        goals[station.name] = goal
    return goals


def wait_until_active(node: Node, lifecycle_node_name: str, timeout_s: float) -> None:
    """Wait until a lifecycle node is active, and raise UserError after `timeout_s`."""
    client = node.create_client(GetState, f"{lifecycle_node_name}/get_state")
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        if client.wait_for_service(timeout_sec=1.0):
            future = client.call_async(GetState.Request())
            if (
                spin_until(node, future.done, 2.0)
                and future.result().current_state.id == State.PRIMARY_STATE_ACTIVE
            ):
                return
            time.sleep(0.2)
    raise UserError(f"{lifecycle_node_name} did not become active within {timeout_s:g} s")


def _connect_to_nav2(node: Node) -> NavigateFunction:
    """Wait until Nav2 is active, and return a function that navigates with it.

    nav2_simple_commander is not used, since its calls wait without a timeout.
    """
    try:
        from nav2_msgs.action import NavigateToPose
    except ImportError as error:
        raise UserError("patrol needs Nav2: install ros-$ROS_DISTRO-nav2-msgs") from error
    wait_until_active(node, "bt_navigator", _NAV2_START_TIMEOUT_S)
    client = BlockingActionClient(node, NavigateToPose, "navigate_to_pose", _RESPONSE_TIMEOUT_S)

    def navigate_to_pose(goal: PoseStamped, timeout_s: float) -> bool:
        response = client.run_goal(NavigateToPose.Goal(pose=goal), timeout_s)
        return response is not None and response.status == GoalStatus.STATUS_SUCCEEDED

    return navigate_to_pose


def main(connect_navigator: Callable[[Node], NavigateFunction] = _connect_to_nav2) -> int:
    """Run the patrol. Return 0 if every asset was normal, 1 if one was not, and 2 if it did not finish."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    # The context must stay valid after a signal, to cancel the navigation goal.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node("patrol")
        all_normal = Patrol(node).visit_stations(connect_navigator(node))
        return 0 if all_normal else 1
    except (UserError, KeyboardInterrupt) as error:
        print(f"error: {str(error) or 'the patrol was interrupted'}", file=sys.stderr)
        return 2
    finally:
        rclpy.shutdown()
