"""The alarm node: the ROS interface of the alarm engine."""

from __future__ import annotations

import functools
import time
import traceback
from pathlib import Path
from typing import Any, Callable, List, NamedTuple

from pydantic import Field
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.task import Future
from std_msgs.msg import Bool, Empty
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from grid_perception.action import Inspect
from grid_perception.alarms.engine import ALL_TASKS, AlarmEngine
from grid_perception.alarms.input_health import InputState
from grid_perception.alarms.inspection import InspectionStatus
from grid_perception.alarms.jobs import JobRunner
from grid_perception.alarms.pose_monitor import get_site_frame
from grid_perception.alarms.records import AlarmEvent, CommandAction, OperatorCommand
from grid_perception.alarms.settings import AlarmSettings
from grid_perception.core.clock import TICK_PERIOD_S
from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.geometry.poses import PoseUpdate
from grid_perception.inspectors import TASKS, check_task
from grid_perception.inspectors.anonymizer import FaceAnonymizer
from grid_perception.journal.files import get_default_data_dir
from grid_perception.journal.writer import JournalWriter
from grid_perception.messages.alarms import AlarmMessageBuilder, parse_scada_positions
from grid_perception.messages.positions import PositionMessageBuilder
from grid_perception.msg import AlarmEvent as AlarmEventMessage
from grid_perception.msg import AlarmList, GatewayStatus, ScadaPositions, SwitchStates
from grid_perception.msg import Observation as ObservationMessage
from grid_perception.nodes.conversions import create_ros_message, from_observation_message
from grid_perception.nodes.diagnostics import ERROR, OK, WARN, DiagnosticsPublisher
from grid_perception.nodes.engine_thread import EngineThread
from grid_perception.nodes.parameters import declare_profile, declare_settings
from grid_perception.nodes.pose_inputs import PoseInputs
from grid_perception.nodes.process import create_steady_timer, run_nodes
from grid_perception.nodes.system_monitor import SystemMonitor
from grid_perception.profiles.profile import Profile
from grid_perception.site.model import Site, load_site
from grid_perception.site.switch_positions import SwitchState
from grid_perception.sources.encodings import get_stamp_ns
from grid_perception.srv import Acknowledge, Shelve

_DIAGNOSTICS_PERIOD_S = 1.0
_STALL_TIMEOUT_S = 2.0  # without a tick of the engine
_CLOSE_TIMEOUT_S = 30.0
_OBSERVATION_QUEUE_DEPTH = 1000  # per detector; half a minute at 30 Hz
_VERDICT_ACTIONS: dict[int, CommandAction] = {
    Acknowledge.Request.NONE: "acknowledge",
    Acknowledge.Request.CONFIRM: "confirm",
    Acknowledge.Request.REJECT: "reject",
}
_SHELVE_ACTIONS: dict[int, CommandAction] = {
    Shelve.Request.SHELVE: "shelve",
    Shelve.Request.OUT_OF_SERVICE: "out_of_service",
    Shelve.Request.RESTORE: "restore",
}


class AlarmNodeSettings(AlarmSettings):
    """The alarm settings of a profile, and the node's inputs and outputs."""

    detectors: List[str] = Field(default=[], description="Tasks whose detectors must be running")
    site: str = Field(default="", description="Path of the site file; empty for none")
    data_dir: str = Field(
        default="", description="Directory of the journal; empty for the user's data directory"
    )
    pose_topic: str = Field(default="", description="Topic of the robot's pose, or /tf; empty to select one")
    camera_info_topic: str = Field(
        default="", description="CameraInfo topic of the video; empty for the one beside its images"
    )
    photo_topic: str = Field(default="", description="Topic of the photos, beside which their CameraInfo is")
    safety_model: str = Field(
        default="", description="Model bundle that detects the faces to pixelate; empty for the shipped one"
    )
    release_waypoint: bool = Field(
        default=False, description="Release Nav2's InputAtWaypoint when an inspection finishes"
    )

    @classmethod
    def from_profile(cls, profile: Profile) -> AlarmNodeSettings:
        """Return the settings that `profile` gives the alarm node."""
        return cls(
            **profile.alarms.model_dump(),
            **profile.model_dump(
                include={"detectors", "site", "data_dir", "pose_topic", "camera_info_topic", "photo_topic"}
            ),
            safety_model=profile.get_model_settings("safety").model,
        )


class _Tick(NamedTuple):
    now_ns: int
    steady_s: float


class _ActiveGoal(NamedTuple):
    handle: Any
    inspection: InspectionStatus
    completion: Future  # of the executor


class AlarmNode(Node):
    """Passes all inputs to the alarm engine in order of arrival, as a replay does.

    The executor's callbacks only queue calls. The methods that take an `engine` run on the engine's thread.
    """

    def __init__(self) -> None:
        super().__init__("alarm_node")
        profile = declare_profile(self)
        defaults = AlarmNodeSettings() if profile is None else AlarmNodeSettings.from_profile(profile)
        settings = declare_settings(self, defaults)
        for task in settings.detectors:
            check_task(task)
        site = load_site(settings.site)
        self._active_goal: _ActiveGoal | None = None
        self._released_inspection_count = 0
        self._is_lock_required = False
        self._is_alarm_list_outdated = False
        self._last_tick: _Tick | None = None
        self._dropped_since_ns = 0
        self._message_builder = AlarmMessageBuilder(create_ros_message)
        self._position_builder = PositionMessageBuilder(create_ros_message)

        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._alarm_list_publisher = self.create_publisher(AlarmList, "~/alarms", latched_qos)
        self._detection_publisher = self.create_publisher(Detection3DArray, "~/detections_3d", latched_qos)
        self._marker_publisher = self.create_publisher(MarkerArray, "~/markers", latched_qos)
        self._event_publisher = self.create_publisher(AlarmEventMessage, "~/events", 1000)
        self._switch_state_publisher = self.create_publisher(SwitchStates, "~/switch_states", 10)
        self._lock_publisher = self.create_publisher(Bool, "~/hold", 1)
        self._waypoint_publisher: Any = None
        if settings.release_waypoint:
            self._waypoint_publisher = self.create_publisher(Empty, "input_at_waypoint/input", 1)
        self._diagnostics = DiagnosticsPublisher(self)

        self._data_dir = Path(settings.data_dir or get_default_data_dir() / self.get_namespace().strip("/"))
        self._system_monitor = SystemMonitor(self, self._data_dir)
        create_engine = functools.partial(self._create_engine, settings, site)
        self._engine_thread = EngineThread(create_engine, self._log_error)
        self._pose_inputs = PoseInputs(
            self,
            settings.pose_topic,
            settings.camera_info_topic,
            settings.photo_topic,
            get_site_frame(site),
            self._get_time_ns,
            self._on_pose,
        )

        for task in TASKS:
            topic = f"{task}_detector/observations"
            self.create_subscription(
                ObservationMessage, topic, self._on_observation, _OBSERVATION_QUEUE_DEPTH
            )
        # Best effort is compatible with every publisher, and SCADA positions are sent periodically.
        scada_qos = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(ScadaPositions, "~/scada_positions", self._on_scada_positions, scada_qos)
        self.create_subscription(GatewayStatus, "~/gateway_status", self._on_gateway_status, 10)
        # In the default group, a request that awaits the engine would block the timers.
        group = ReentrantCallbackGroup()
        self.create_service(Acknowledge, "~/acknowledge", self._on_acknowledge_request, callback_group=group)
        self.create_service(Shelve, "~/shelve", self._on_shelve_request, callback_group=group)
        self._action_server = ActionServer(
            self, Inspect, "~/inspect", self._execute_goal, cancel_callback=lambda _: CancelResponse.ACCEPT
        )
        create_steady_timer(self, TICK_PERIOD_S, self._on_tick)
        create_steady_timer(self, _DIAGNOSTICS_PERIOD_S, self._on_diagnostics_timer)

    def destroy_node(self) -> None:
        """Store the pending evidence and close the journal, then destroy the node."""
        self._pose_inputs.close()
        self._engine_thread.close(_CLOSE_TIMEOUT_S)
        self._action_server.destroy()
        super().destroy_node()

    def _get_time_ns(self) -> int:
        """Return the node's time, or the wall time before the first /clock, so that watchdogs always run."""
        return int(self.get_clock().now().nanoseconds or time.time_ns())

    def _log_error(self, error: Exception) -> None:
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        self.get_logger().error("".join(lines), throttle_duration_sec=5.0)

    # The executor's thread.

    @property
    def _is_engine_stalled(self) -> bool:
        return self._engine_thread.is_overloaded or self._engine_thread.busy_duration_s > _STALL_TIMEOUT_S

    def _submit_input(self, function: Callable[[AlarmEngine], None]) -> None:
        """Queue `function` with the current time. If the queue is full, drop it and record a gap later."""
        now_ns, dropped_since_ns = self._get_time_ns(), self._dropped_since_ns
        if self._engine_thread.is_overloaded:
            self._dropped_since_ns = dropped_since_ns or now_ns
            return
        self._dropped_since_ns = 0

        def apply_input(engine: AlarmEngine) -> None:
            engine.set_time(now_ns)
            if dropped_since_ns:
                engine.record_gap(ALL_TASKS, N_("the alarm node was overloaded"), dropped_since_ns, now_ns)
            function(engine)

        self._engine_thread.submit(apply_input)

    async def _call_engine(self, function: Callable[[AlarmEngine], Any]) -> Any:
        """Return the result of `function` from the engine's thread, or raise its exception."""
        completion = Future(executor=self.executor)
        future = self._engine_thread.submit(function)
        future.add_done_callback(lambda _: self._resolve_on_executor(completion, None))
        await completion
        return future.result()

    def _resolve_on_executor(self, completion: Future, result: Any) -> None:
        """Resume the coroutine that awaits `completion`. A task wakes Humble's executor too."""
        self.executor.create_task(completion.set_result, result)

    def _on_tick(self) -> None:
        # A stalled engine processes no observations, so it stops the robot.
        self._lock_publisher.publish(Bool(data=self._is_lock_required or self._is_engine_stalled))
        pose_fault = self._pose_inputs.poll_inputs()
        self._submit_input(
            functools.partial(self._run_tick, self._get_time_ns(), self._pose_inputs.topic, pose_fault)
        )

    def _on_diagnostics_timer(self) -> None:
        if self._is_engine_stalled:
            self._diagnostics.publish_status(ERROR, "the alarm engine is stalled", {"hold": True})
        else:
            poses = self._pose_inputs
            values = {"pose_source": poses.topic or "none", "camera_pose": poses.describe_camera_poses()}
            self._engine_thread.submit(
                functools.partial(self._publish_diagnostics, poses.list_warnings(), values)
            )

    def _on_observation(self, message: ObservationMessage) -> None:
        observation = self._pose_inputs.locate_observation(from_observation_message(message))

        def publish_states(states: list[SwitchState]) -> None:
            if observation.task == "switch":
                self._switch_state_publisher.publish(
                    self._message_builder.build_switch_states(observation, states)
                )

        self._submit_input(lambda engine: engine.submit_observation(observation, publish_states))

    def _on_scada_positions(self, message: ScadaPositions) -> None:
        stamp_ns, positions = get_stamp_ns(message.header), parse_scada_positions(message)
        self._submit_input(lambda engine: engine.update_scada_positions(stamp_ns, positions))

    def _on_gateway_status(self, message: GatewayStatus) -> None:
        faults = dict(zip(message.links, message.faults))
        self._submit_input(lambda engine: engine.update_gateway_status(faults))

    def _on_pose(self, topic: str, update: PoseUpdate) -> None:
        def update_pose(engine: AlarmEngine) -> None:
            engine.set_pose_topic(topic)  # A new source discards the poses of the previous one.
            engine.update_pose(*update)

        self._submit_input(update_pose)

    async def _on_acknowledge_request(self, request: Any, response: Any) -> Any:
        if request.verdict not in _VERDICT_ACTIONS or (request.close and request.verdict):
            response.message = (
                f"verdict is {request.verdict}; it must be NONE, or without close CONFIRM or REJECT"
            )
            return response
        action = "close" if request.close else _VERDICT_ACTIONS[request.verdict]
        return await self._execute_command(action, request, response)

    async def _on_shelve_request(self, request: Any, response: Any) -> Any:
        if request.action not in _SHELVE_ACTIONS:
            response.message = f"action is {request.action}; it must be SHELVE, OUT_OF_SERVICE or RESTORE"
            return response
        return await self._execute_command(
            _SHELVE_ACTIONS[request.action], request, response, request.duration_s
        )

    async def _execute_command(
        self, action: CommandAction, request: Any, response: Any, duration_s: float = 0.0
    ) -> Any:
        command = OperatorCommand(
            verb=action, target=request.id, user=request.user, note=request.note, duration_s=duration_s
        )
        response.accepted, response.message = await self._call_engine(
            lambda engine: engine.execute_command(command)
        )
        return response

    async def _execute_goal(self, handle: Any) -> Any:
        """Run the inspection that an Inspect goal requests, and return the action's result."""
        completion = Future(executor=self.executor)
        rejection = await self._call_engine(
            functools.partial(self._start_goal, handle, completion, self._get_time_ns())
        )
        if rejection:
            handle.abort()
            return Inspect.Result(station=handle.request.station, message=rejection)
        self._lock_publisher.publish(Bool(data=self._is_lock_required))
        result = await completion
        if handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.succeed()
        return result

    # The engine's thread.

    def _create_engine(self, settings: AlarmNodeSettings, site: Site, run_job: JobRunner) -> AlarmEngine:
        engine = AlarmEngine(
            JournalWriter(self._data_dir, settings.journal_limit_mb),
            FaceAnonymizer(settings.safety_model),
            self._publish_alarms,
            settings,
            site,
            settings.detectors,
            run_job=run_job,
        )
        self._is_lock_required = engine.is_motion_lock_required
        self._publish_alarm_list(engine)
        self.get_logger().info(f"{engine.open_alarm_count} open alarms in {self._data_dir}")
        return engine

    def _run_tick(self, now_ns: int, pose_topic: str, pose_fault: str, engine: AlarmEngine) -> None:
        last_tick, self._last_tick = self._last_tick, _Tick(now_ns, time.monotonic())
        if last_tick and self._last_tick.steady_s - last_tick.steady_s > _STALL_TIMEOUT_S:
            engine.record_gap(
                ALL_TASKS, N_("the alarm node was stalled"), last_tick.now_ns, self._get_time_ns()
            )
        engine.set_pose_topic(pose_topic, pose_fault)
        engine.advance_time(now_ns)
        self._update_active_goal(engine)
        self._is_lock_required = engine.is_motion_lock_required
        if self._is_alarm_list_outdated:
            self._publish_alarm_list(engine)
        completed_count = engine.completed_inspection_count
        if self._waypoint_publisher is not None and completed_count != self._released_inspection_count:
            self._released_inspection_count = completed_count
            self._waypoint_publisher.publish(Empty())

    def _publish_alarms(self, events: list[AlarmEvent]) -> None:
        """Publish and log `events`. The list, which may be long, follows at the next tick."""
        self._is_alarm_list_outdated = True
        for event in events:
            self._event_publisher.publish(self._message_builder.build_event(event))
            alarm = event.alarm
            if not alarm.group:
                self.get_logger().info(f"{alarm.id} {alarm.kind} {event.event}: {alarm.message}")

    def _publish_alarm_list(self, engine: AlarmEngine) -> None:
        self._is_alarm_list_outdated = False
        alarms, now_ns = engine.listed_alarms, self._get_time_ns()
        self._alarm_list_publisher.publish(self._message_builder.build_alarm_list(alarms, now_ns))
        self._detection_publisher.publish(self._position_builder.build_detections(alarms, now_ns))
        self._marker_publisher.publish(self._position_builder.build_markers(alarms, now_ns))

    def _start_goal(self, handle: Any, completion: Future, now_ns: int, engine: AlarmEngine) -> str:
        """Request the goal's inspection, and return why that failed, or ""."""
        goal = handle.request
        engine.set_time(now_ns)
        try:
            inspection = engine.request_inspection(goal.station, goal.timeout_s, goal.unreachable, goal.view)
        except UserError as error:
            return str(error)
        self._active_goal = _ActiveGoal(handle, inspection, completion)
        self._update_active_goal(engine)
        self._is_lock_required = engine.is_motion_lock_required
        return ""

    def _update_active_goal(self, engine: AlarmEngine) -> None:
        """Apply a cancel request, then complete the active goal or publish its feedback."""
        if self._active_goal is None:
            return
        handle, inspection, completion = self._active_goal
        if handle.is_cancel_requested:
            engine.cancel_inspection()
        if not inspection.is_finished:
            handle.publish_feedback(Inspect.Feedback(waiting_for=inspection.pending_assets))
            return
        self._active_goal = None
        engine.commit_changes()
        result = Inspect.Result(
            station=inspection.station_name,
            visited=inspection.is_visited,
            all_normal=inspection.is_all_normal,
            assets=[
                self._message_builder.build_asset_result(result) for result in inspection.final_results or []
            ],
        )
        self._resolve_on_executor(completion, result)

    def _publish_diagnostics(
        self, pose_warnings: list[str], pose_values: dict[str, str], engine: AlarmEngine
    ) -> None:
        warnings = [
            engine.storage_error,
            *engine.get_warnings(),
            *pose_warnings,
            *self._system_monitor.poll_warnings(),
        ]
        summary = "; ".join(warning for warning in warnings if warning)
        input_states = {name: health.state for name, health in engine.get_input_health().items()}
        if engine.storage_error or InputState.STALE in input_states.values():
            level = ERROR
        elif summary:
            level = WARN
        else:
            level = OK
        values = {
            "data_dir": self._data_dir,
            "open_alarms": engine.open_alarm_count,
            "unacknowledged": engine.unacknowledged_count,
            "not_inspected": engine.not_inspected_count,
            "unverified": engine.unverified_count,
            "hold": engine.is_motion_lock_required,
            **{name: state.value for name, state in input_states.items()},
            **pose_values,
        }
        self._diagnostics.publish_status(level, summary or "watching", values)
        if summary:
            self.get_logger().warning(summary, throttle_duration_sec=60.0)


def main() -> None:
    """Run the alarm node until SIGINT or SIGTERM."""
    run_nodes(lambda: [AlarmNode()])
