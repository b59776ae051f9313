"""The network and log-in settings of the console."""

from __future__ import annotations

import ipaddress
from typing import List

from pydantic import Field

from grid_perception.core.strict_model import StrictModel


def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `host` as an IP address, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address."""
    address = parse_ip_address(host)
    return address.is_loopback if address else host == "localhost"


class ConsoleSettings(StrictModel):
    """Each field is an option of `grid-perception console`, and a parameter of the console node."""

    host: str = Field(
        default="127.0.0.1", description="Address to listen on; any but loopback needs accounts"
    )
    port: int = Field(default=8080, ge=0, le=65535, description="TCP port; 0 selects a free one")
    allowed_hosts: List[str] = Field(
        default=[], description="Further host names by which browsers reach the console; they need accounts"
    )
    accounts: str = Field(default="", description="Path of the account file; empty for the user's own")
    tls_certificate: str = Field(default="", description="Path of a PEM certificate chain; enables HTTPS")
    tls_key: str = Field(default="", description="Path of its private key; empty if the same file holds it")

    @property
    def is_local_only(self) -> bool:
        """Return whether only this machine can reach the console. A further name implies a reverse proxy."""
        return is_loopback_host(self.host) and not self.allowed_hosts
