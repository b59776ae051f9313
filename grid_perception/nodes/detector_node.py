"""The lifecycle node of each of the four detectors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from vision_msgs.msg import LabelInfo, VisionClass

from grid_perception.core.detections import Detections
from grid_perception.core.errors import UserError
from grid_perception.core.observation import FrameStatus, Observation
from grid_perception.inspectors import open_bundle
from grid_perception.nodes.active_detector import ActiveDetector
from grid_perception.nodes.background_load import BackgroundLoad, describe_load_error
from grid_perception.nodes.camera import CameraFeedRegistry, resolve_topic
from grid_perception.nodes.conversions import to_header_message
from grid_perception.nodes.detector_publishers import DetectorPublishers
from grid_perception.nodes.detector_settings import DetectorSettings
from grid_perception.nodes.diagnostics import ERROR, OK, START_FAILURE_PREFIX, WARN, DiagnosticsPublisher
from grid_perception.nodes.parameters import declare_profile, declare_settings, override_settings
from grid_perception.nodes.process import create_steady_timer, exit_immediately
from grid_perception.perception.frame_processor import HEARTBEAT_PERIOD_S
from grid_perception.profiles.model_settings import ModelSettings

if TYPE_CHECKING:
    from grid_perception.inspectors.base import Inspector

_MAX_HUNG_THREAD_COUNT = 2
_RELOAD_TIMEOUT_S = 120.0


class DetectorNode(LifecycleNode):
    """The node `<task>_detector`, which handles parameters, lifecycle transitions and diagnostics."""

    def __init__(self, task: str, feed_registry: CameraFeedRegistry) -> None:
        super().__init__(f"{task}_detector")
        self._task = task
        self._feed_registry = feed_registry
        profile = declare_profile(self)
        defaults = DetectorSettings() if profile is None else DetectorSettings.from_profile(profile, task)
        self._settings = declare_settings(self, defaults, writable_names=ModelSettings.model_fields)
        self._camera_topic = resolve_topic(self, self._settings.camera_topic)
        if self._settings.photo_topic:
            resolve_topic(self, self._settings.photo_topic)  # Rejects an invalid name at start-up.
        self._active_detector: ActiveDetector | None = None
        self._activation_error = ""
        self._last_health_message = ""
        self._loaded_settings = self._settings
        self._load: BackgroundLoad | None = None
        self._is_load_requested = False
        self._load_error = ""
        self._inspection_timeout_s = self._settings.inspection_timeout_s
        self._hung_detectors: list[ActiveDetector] = []
        self._restart_count = 0

        self._result_publishers = DetectorPublishers(
            self, self._settings.debug_rate_hz, self._settings.pixelate_faces
        )
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._label_publisher = self.create_publisher(LabelInfo, "~/label_info", latched_qos)
        self._diagnostics = DiagnosticsPublisher(self)
        create_steady_timer(self, HEARTBEAT_PERIOD_S, self._on_heartbeat_timer)
        self.add_on_set_parameters_callback(self._validate_model_parameters)
        self._reject_invalid_transitions()
        if self._settings.autostart:
            self.trigger_configure()
            self.trigger_activate()

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the model and subscribe to the cameras. On an error, report it and stay inactive."""
        try:
            inspector = self._settings.load_inspector(self._task)
            self._start_detector(inspector)
        except Exception as error:  # rclpy would discard it without logging.
            self._activation_error = describe_load_error(error)
            self._publish_diagnostics()
            return TransitionCallbackReturn.FAILURE
        self._activation_error = ""
        self._load, self._is_load_requested = None, False
        self._accept_model(inspector)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Stop inspecting and unsubscribe from the cameras."""
        self._stop_detector()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_deactivate

    def destroy_node(self) -> None:
        """Stop the node's threads, then destroy it."""
        self._stop_detector()
        self._result_publishers.close()
        super().destroy_node()

    def _publish_model_info(self, inspector: Inspector) -> None:
        """Publish the classes and the lowest threshold on `~/label_info`, and log the model's hash."""
        class_map = [
            VisionClass(class_id=index, class_name=name) for index, name in enumerate(inspector.class_names)
        ]
        threshold = self._settings.min_score
        if threshold is None:
            threshold = min(inspector.bundle.manifest.thresholds.values())
        header = to_header_message(self.get_clock().now().nanoseconds)
        self._label_publisher.publish(LabelInfo(header=header, class_map=class_map, threshold=threshold))
        self.get_logger().info(
            f"model {inspector.model_hash} on {inspector.backend} for {self._camera_topic}"
        )

    def _stop_detector(self) -> None:
        if self._active_detector is not None:
            self._active_detector.stop()
        self._active_detector = None

    def _start_detector(self, inspector: Inspector) -> None:
        self._active_detector = ActiveDetector(
            self, self._settings, inspector, self._feed_registry, self._result_publishers
        )

    def _validate_model_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        """Reject invalid values and unreadable bundles. `_update_model` loads the accepted settings."""
        changes = {
            parameter.name: parameter.value
            for parameter in parameters
            if parameter.name in ModelSettings.model_fields
        }
        try:
            settings = override_settings(self._settings, changes)
            if "model" in changes and self._active_detector is not None:
                open_bundle(self._task, settings.model)
        except UserError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if changes:
            self._settings = settings
            self._is_load_requested = True
        return SetParametersResult(successful=True)

    def _update_model(self) -> None:
        """Start a requested load, or give the result of a finished one to the detector."""
        detector, load = self._active_detector, self._load
        if detector is None or (load is not None and not load.is_done):
            return
        self._load = None
        if self._is_load_requested:  # It supersedes the finished load, if any.
            self._is_load_requested = False
            self._load = BackgroundLoad(self._task, self._settings)
        elif load is not None and load.inspector is not None:
            if self._is_inspection_hung:
                self._restart_detector(detector, load.inspector)
            else:
                detector.set_inspector(load.inspector)
            self._accept_model(load.inspector)
        elif load is not None:
            self._restore_parameters(load.error)
        elif self._is_inspection_hung:
            self._load = BackgroundLoad(self._task, self._settings)

    def _accept_model(self, inspector: Inspector) -> None:
        self._loaded_settings = self._settings
        self._load_error = ""
        self._publish_model_info(inspector)

    def _restore_parameters(self, error: str) -> None:
        """Set the model parameters back to those of the running model, after a load has failed."""
        self._load_error = f"the new model did not load, so the previous one is still in use: {error}"
        loaded_values = self._loaded_settings.model_dump(include=set(ModelSettings.model_fields))
        self.set_parameters(
            [
                Parameter(name, value="null" if value is None else value)
                for name, value in loaded_values.items()
                if value != getattr(self._settings, name)
            ]
        )
        self._settings, self._is_load_requested = self._loaded_settings, False

    @property
    def _is_inspection_hung(self) -> bool:
        detector = self._active_detector
        return detector is not None and detector.inspection_duration_s > self._inspection_timeout_s

    def _restart_detector(self, hung_detector: ActiveDetector, inspector: Inspector) -> None:
        """Replace `hung_detector`. A thread cannot be killed, so the process exits if several stay hung."""
        hung_detector.stop()
        still_hung = [detector for detector in self._hung_detectors if detector.is_running]
        if len(still_hung) < len(self._hung_detectors):
            self._inspection_timeout_s *= 2  # An abandoned inspection has finished, so it was only slow.
        self._hung_detectors = [*still_hung, hung_detector]
        if len(self._hung_detectors) > _MAX_HUNG_THREAD_COUNT:
            self._exit_for_respawn(f"{len(self._hung_detectors)} inspections are hung")
        self.get_logger().error("a hung inspection was abandoned, and the model was reloaded")
        self._restart_count += 1
        self._start_detector(inspector)

    def _exit_for_respawn(self, reason: str) -> None:
        self.get_logger().fatal(f"{reason}; exiting, so that the process is respawned")
        exit_immediately(1)

    def _get_health(self, detector: ActiveDetector) -> tuple[bytes, str]:
        if self._is_inspection_hung:
            return ERROR, f"one inspection has taken more than {self._inspection_timeout_s:g} s"
        level, message = detector.get_health()
        if self._load_error and level != ERROR:
            return WARN, self._load_error
        return level, message

    def _on_heartbeat_timer(self) -> None:
        self._result_publishers.deliver_photo_results()
        detector = self._active_detector
        if detector is not None:
            detector.check_photo_input()
            if detector.inspection_duration_s > self._inspection_timeout_s + _RELOAD_TIMEOUT_S:
                self._exit_for_respawn("an inspection is hung, and the model cannot be reloaded")
        self._publish_diagnostics()
        self._update_model()

    def _publish_diagnostics(self) -> None:
        values: dict[str, object] = {}
        if self._active_detector is not None:
            level, message = self._get_health(self._active_detector)
            values = {
                **self._active_detector.get_diagnostic_values(),
                "restarts": self._restart_count,
                "photo_results_waiting": self._result_publishers.photo_outbox.retained_count,
                "photo_results_dropped": self._result_publishers.photo_outbox.dropped_count,
                "debug_images": self._result_publishers.debug_image_count,
                "heard_by": " ".join(self._result_publishers.list_observation_subscribers()),
            }
        elif self._activation_error:
            level, message = ERROR, f"{START_FAILURE_PREFIX}: {self._activation_error}"
            self._result_publishers.publish_status(self._build_failure_observation(message))
        else:
            level, message = WARN, "not active"
        self._diagnostics.publish_status(level, message, values, hardware_id=self._camera_topic)
        self._log_health_change(level, message)

    def _build_failure_observation(self, detail: str) -> Observation:
        """Return the observation that tells the alarm node that the model did not load."""
        return Observation(
            task=self._task,
            camera=self._camera_topic,
            stamp_ns=self.get_clock().now().nanoseconds,
            frame_id="",
            size_wh=(0, 0),
            model_hash="",
            is_photo=False,
            frame_status=FrameStatus.FAILED,
            detections=Detections(()),
            detail=detail,
        )

    def _log_health_change(self, level: bytes, message: str) -> None:
        if message == self._last_health_message:
            return
        self._last_health_message = message
        if level == ERROR:
            self.get_logger().error(message)
        elif level != OK:
            self.get_logger().warning(message)

    def _reject_invalid_transitions(self) -> None:
        """Make `~/change_state` return failure for an invalid transition; rclpy sends no response."""
        service = next(service for service in self.services if service.srv_type is ChangeState)
        change_state = service.callback

        def handle_request(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError:
                response.success = False
                return response

        service.callback = handle_request
