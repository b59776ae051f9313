"""The gateway's configuration file."""

import ipaddress
import re
from collections import Counter
from pathlib import Path
from typing import Any, Dict, Hashable, Iterable, List, Literal, Optional, Union

from pydantic import Field, IPvAnyAddress, IPvAnyNetwork, field_validator, model_validator

from grid_perception.core.errors import UserError
from grid_perception.core.strict_model import StrictModel
from grid_perception.core.yaml_files import load_yaml
from grid_perception.gateway.point_list import MAX_COMMON_ADDRESS, MAX_IOA, Point, read_point_list
from grid_perception.gateway.point_values import MAX_STATUS_ADDRESS
from grid_perception.site.model import normalize_position_name


class _RemoteHost(StrictModel):
    host: str

    @field_validator("host")
    @classmethod
    def _validate_host(cls, host: str) -> str:
        # The message omits the value, which may be a URL with a password.
        if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}", host):
            raise ValueError("host must be a name or an IP address, without a scheme, a user or a port")
        return host


class MqttSettings(_RemoteHost):
    """The connection to an MQTT broker."""

    topic: str = Field(max_length=200)
    port: Optional[int] = Field(default=None, ge=1, le=65535)
    version: Literal["5", "3.1.1"] = "5"
    client_id: str = ""
    username: str = ""
    password_file: Optional[Path] = None
    tls: Optional[bool] = None
    ca_file: Optional[Path] = None
    certificate_file: Optional[Path] = None
    key_file: Optional[Path] = None
    keepalive_s: int = Field(default=10, ge=1, le=65535)
    resend_s: float = Field(default=30.0, ge=0)
    send_history: bool = True
    send_images: bool = True
    accept_positions: bool = False
    accept_acknowledgements: bool = False

    @property
    def uses_tls(self) -> bool:
        """Return `tls`, whose default is true unless the broker is on loopback and no TLS file is set."""
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.certificate_file) or not _is_loopback(self.host)

    @property
    def broker_port(self) -> int:
        """Return `port`, or the registered port of MQTT with or without TLS."""
        return self.port or (8883 if self.uses_tls else 1883)

    @field_validator("topic")
    @classmethod
    def _validate_topic(cls, topic: str) -> str:
        if not topic.strip("/") or re.search(r"[+#]|^\$", topic) or not topic.isprintable():
            raise ValueError(f"topic cannot be {topic!r}; give a prefix without +, # or a leading $")
        return topic.rstrip("/")

    @model_validator(mode="after")
    def _validate_credentials(self) -> "MqttSettings":
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs a certificate_file")
        if self.tls is False and (self.ca_file or self.certificate_file):
            raise ValueError("tls is false, but ca_file or certificate_file is set")
        return self


class Iec104Settings(StrictModel):
    """The parameters of IEC 60870-5-104 that both roles have. k, w and t1 to t3 are the standard's names."""

    port: int = Field(default=2404, ge=1, le=65535)
    common_address: int = Field(ge=1, le=MAX_COMMON_ADDRESS)
    points: List[Point] = Field(default=[])
    point_list: Optional[Path] = None
    time_zone: Literal["utc", "local"] = "utc"
    k: int = Field(default=12, ge=1, le=32767)
    w: int = Field(default=8, ge=1, le=32767)
    t1_s: float = Field(default=15.0, gt=0, le=255)
    t2_s: float = Field(default=10.0, gt=0, le=255)
    t3_s: float = Field(default=10.0, gt=0, le=172800)

    @model_validator(mode="after")
    def _validate_flow_control(self) -> "Iec104Settings":
        if self.t2_s >= self.t1_s:
            raise ValueError(f"t2_s ({self.t2_s:g}) must be less than t1_s ({self.t1_s:g})")
        if self.w > self.k:
            raise ValueError(f"w ({self.w}) must not exceed k ({self.k})")
        return self

    def validate_points(self) -> None:
        """Raise UserError if two points have one address."""
        addresses = ((point.common_address or self.common_address, point.ioa) for point in self.points)
        if duplicate := _find_duplicate(addresses):
            raise UserError(f"IOA {duplicate[1]} is listed twice")


class RtuSettings(Iec104Settings, _RemoteHost):
    """The connection to the RTU that reports the switch positions."""

    interrogation_period_s: float = Field(default=300.0, ge=1)
    interrogation_timeout_s: float = Field(default=30.0, gt=0)

    def validate_points(self) -> None:
        """Raise UserError unless there are points, each with its own address and its own position."""
        super().validate_points()
        if not self.points:
            raise UserError("points or point_list is missing")
        positions = ((point.asset, normalize_position_name(point.position)) for point in self.points)
        if duplicate := _find_duplicate(positions):
            raise UserError(
                f"{duplicate[0]} has several points for the position {duplicate[1]}; give each its own "
                "position, or remove the asset from those that are not position signals"
            )


class ServerSettings(Iec104Settings):
    """The station that the control room's master reads."""

    address: IPvAnyAddress = ipaddress.IPv4Address("127.0.0.1")
    allowed_peers: List[IPvAnyNetwork] = Field(default=[])
    status_offset: int = Field(default=0, ge=0, le=MAX_IOA - MAX_STATUS_ADDRESS)

    @model_validator(mode="after")
    def _validate_peers(self) -> "ServerSettings":
        if not (self.address.is_loopback or self.allowed_peers):
            raise ValueError(
                f"address {self.address} is not loopback, so allowed_peers must list the masters"
            )
        return self

    def validate_points(self) -> None:
        """Raise UserError unless each point is a plain double point outside the status addresses."""
        super().validate_points()
        first_ioa, last_ioa = self.status_offset + 1, self.status_offset + MAX_STATUS_ADDRESS
        for point in self.points:
            if first_ioa <= point.ioa <= last_ioa:
                raise UserError(
                    f"IOA {point.ioa} is among the status points, {first_ioa} to {last_ioa}; "
                    "change it or status_offset"
                )
            is_plain = normalize_position_name(point.position) == "on" and not point.invert
            if not is_plain or point.common_address not in (None, self.common_address):
                raise UserError(f"IOA {point.ioa} cannot have a position, invert or another common address")


class GatewaySettings(StrictModel):
    """The links of the gateway, each of which is optional."""

    mqtt: Optional[MqttSettings] = None
    rtu: Optional[RtuSettings] = None
    server: Optional[ServerSettings] = None
    link_timeout_s: float = Field(default=10.0, ge=0)
    switch_stale_s: float = Field(default=30.0, gt=0)

    @model_validator(mode="after")
    def _require_link(self) -> "GatewaySettings":
        if not (self.mqtt or self.rtu or self.server):
            raise ValueError("the file has none of the sections mqtt, rtu and server")
        return self


def load_gateway_settings(path: Union[Path, str]) -> GatewaySettings:
    """Load a configuration file. Its paths become absolute, and each `point_list` is added to `points`.

    Raises:
        UserError: The file or a point list is unreadable or invalid.
    """
    path = Path(path).expanduser().absolute()
    settings = load_yaml(path, GatewaySettings)
    sections: Dict[str, Any] = {}
    for name, section in settings:
        if not isinstance(section, StrictModel):
            continue
        paths = {key: path.parent / value.expanduser() for key, value in section if isinstance(value, Path)}
        section = section.model_copy(update=paths)
        if isinstance(section, Iec104Settings):
            if section.point_list:
                points = [*section.points, *read_point_list(section.point_list)]
                section = section.model_copy(update={"points": points})
            try:
                section.validate_points()
            except UserError as error:
                raise UserError(f"{path}: {name}: {error}") from error
        sections[name] = section
    return settings.model_copy(update=sections)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _find_duplicate(values: Iterable[Hashable]) -> Any:
    """Return the first of `values` that occurs more than once, or None."""
    return next((value for value, count in Counter(values).items() if count > 1), None)
