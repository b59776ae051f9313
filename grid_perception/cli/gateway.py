"""The `grid-perception gateway` command."""

from __future__ import annotations

import json
import logging
import signal
import threading
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters

if TYPE_CHECKING:
    from grid_perception.gateway.settings import GatewaySettings


def run_gateway(
    file: Annotated[Path, Argument(help="The configuration file.")],
    data_dir: Annotated[
        Optional[Path], Option(help="The alarm node's journal; by default, that of the namespace.")
    ] = None,
    namespace: Annotated[str, Option(help="The alarm node's namespace.")] = "",
    check: Annotated[bool, Option("--check", help="Validate the files, print the points, and exit.")] = False,
    no_ros: Annotated[
        bool, Option("--no-ros", help="Serve only the journal's alarms, and no switch positions.")
    ] = False,
) -> None:
    """Connect the alarm node to a control room, over MQTT and IEC 60870-5-104."""
    from grid_perception.deployment.process_plan import normalize_namespace
    from grid_perception.gateway.settings import load_gateway_settings
    from grid_perception.journal.files import get_default_data_dir

    settings, namespace = load_gateway_settings(file), normalize_namespace(namespace)
    data_dir = (data_dir or get_default_data_dir() / namespace.strip("/")).expanduser().absolute()
    if check:
        _print_summary(settings)
    elif no_ros:
        _run_without_ros(settings, data_dir)
    else:
        _run_node(file, data_dir, namespace)


def _print_summary(settings: GatewaySettings) -> None:
    from grid_perception.gateway.mqtt.connection import load_credentials
    from grid_perception.gateway.server_points import describe_server_points
    from grid_perception.gateway.service import list_link_names

    lines = []
    if mqtt := settings.mqtt:
        load_credentials(mqtt)
        security = "TLS" if mqtt.uses_tls else "no TLS"
        lines.append(f"mqtt: {mqtt.host}:{mqtt.broker_port}, {security}, topics {mqtt.topic}/#")
    if rtu := settings.rtu:
        lines.append(f"rtu: {rtu.host}:{rtu.port}")
        for point in rtu.points:
            address = f"{point.common_address or rtu.common_address}/{point.ioa}"
            lines.append(
                f"  {address:<12} {point.asset}: {'OFF' if point.invert else 'ON'} is {point.position}"
            )
    if server := settings.server:
        lines.append(f"server: {server.address}:{server.port}")
        for ioa, (point_type, meaning) in describe_server_points(server, list_link_names(settings)).items():
            lines.append(f"  {f'{server.common_address}/{ioa}':<12} {point_type} {meaning}")
    print(escape_control_characters("\n".join(lines)))


def _run_without_ros(settings: GatewaySettings, data_dir: Path) -> None:
    from grid_perception.gateway.service import Gateway

    if settings.rtu or (settings.mqtt and settings.mqtt.accept_positions):
        raise UserError("rtu and accept_positions send positions to the alarm node, which needs ROS")
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    logging.basicConfig(level=logging.INFO, format="[gateway] %(message)s")
    with closing(Gateway(settings, data_dir, lambda *_: None)) as gateway:
        gateway.start()
        stop_event.wait()


def _run_node(file: Path, data_dir: Path, namespace: str) -> None:
    from grid_perception.deployment.supervisor import get_ros_unavailable_reason
    from grid_perception.nodes.__main__ import main

    if reason := get_ros_unavailable_reason():
        raise UserError(f"{reason}; or pass --no-ros")
    arguments = ["gateway", "--ros-args", "-r", f"__ns:={namespace}"]
    for name, path in (("config", file), ("data_dir", data_dir)):
        arguments += ["-p", f"{name}:={json.dumps(str(path), ensure_ascii=False)}"]
    main(arguments)
