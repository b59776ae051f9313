"""The gateway node: the ROS interface of the links to the control room."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping

from pydantic import Field
from rclpy.node import Node

from grid_perception.core.clock import SECOND_NS
from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.gateway.link_status import DOWN, UNUSED
from grid_perception.gateway.service import LINK_NAMES, Gateway
from grid_perception.gateway.settings import load_gateway_settings
from grid_perception.journal.files import get_default_data_dir
from grid_perception.msg import GatewayStatus, ScadaPosition, ScadaPositions, SwitchStates
from grid_perception.nodes.conversions import to_header_message
from grid_perception.nodes.diagnostics import ERROR, OK, WARN, DiagnosticsPublisher
from grid_perception.nodes.parameters import declare_profile, declare_settings
from grid_perception.nodes.process import create_steady_timer, run_nodes
from grid_perception.sources.encodings import get_stamp_ns

_STATUS_PERIOD_S = 1.0


class GatewayNodeSettings(StrictModel):
    """The parameters of the gateway node."""

    config: str = Field(default="", description="Path of the gateway's configuration file")
    data_dir: str = Field(
        default="", description="Directory of the alarm node's journal; empty for its default"
    )


class GatewayNode(Node):
    """Passes switch states to the gateway, and its SCADA positions and link states to the alarm node."""

    def __init__(self) -> None:
        super().__init__("gateway")
        profile = declare_profile(self)
        settings = declare_settings(self, GatewayNodeSettings(data_dir=profile.data_dir if profile else ""))
        if not settings.config:
            raise UserError("gateway: the parameter config must name the configuration file")
        data_dir = Path(settings.data_dir or get_default_data_dir() / self.get_namespace().strip("/"))
        self._position_publisher = self.create_publisher(ScadaPositions, "alarm_node/scada_positions", 10)
        self._status_publisher = self.create_publisher(GatewayStatus, "alarm_node/gateway_status", 1)
        self._diagnostics = DiagnosticsPublisher(self)
        self._gateway = Gateway(
            load_gateway_settings(settings.config), data_dir.expanduser(), self._publish_positions
        )
        self._gateway.start()
        self.create_subscription(SwitchStates, "alarm_node/switch_states", self._on_switch_states, 10)
        create_steady_timer(self, _STATUS_PERIOD_S, self._publish_status)

    def destroy_node(self) -> None:
        """Stop the links, then destroy the node."""
        self._gateway.close()
        super().destroy_node()

    def _on_switch_states(self, message: SwitchStates) -> None:
        stamp_ns = get_stamp_ns(message.header)
        age_ns = max(0, self.get_clock().now().nanoseconds - stamp_ns) if stamp_ns else 0
        self._gateway.switches.update_switches(message.switches, age_ns / SECOND_NS)

    def _publish_positions(self, positions: Mapping[str, str], age_s: float) -> None:
        now_ns = self.get_clock().now().nanoseconds
        # A zero stamp means "now", which is right only before the first /clock.
        stamp_ns = max(now_ns - int(age_s * SECOND_NS), 1) if now_ns else 0
        entries = [ScadaPosition(asset=asset, position=position) for asset, position in positions.items()]
        self._position_publisher.publish(
            ScadaPositions(header=to_header_message(stamp_ns), positions=entries)
        )

    def _publish_status(self) -> None:
        links = self._gateway.get_link_states()
        faults = [cause if state == DOWN else "" for state, cause in links.values()]
        self._status_publisher.publish(GatewayStatus(links=list(links), faults=faults))
        problems = [f"{name}: {cause}" for name, (_, cause) in links.items() if cause]
        summary = "; ".join([*problems, *self._gateway.list_warnings()])
        level = ERROR if any(faults) else WARN if summary else OK
        states = {name: links[name].state if name in links else UNUSED for name in LINK_NAMES}
        self._diagnostics.publish_status(level, summary or "connected", states)


def main() -> None:
    """Run the gateway node until SIGINT or SIGTERM."""
    run_nodes(lambda: [GatewayNode()])
