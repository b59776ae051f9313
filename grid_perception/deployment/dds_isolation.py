"""An exclusive, localhost-only DDS domain, which isolates the demo and the tests from any robot."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import Iterator

from grid_perception.core.errors import UserError

# The ports of these domains are above Linux's ephemeral port range, and users rarely choose them.
_DOMAIN_IDS = range(215, 232)
# Each of these environment variables can extend discovery to other hosts.
_DISCOVERY_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "CYCLONEDDS_URI",
)


@contextlib.contextmanager
def isolate_dds_domain() -> Iterator[None]:
    """Give this process and its children an exclusive DDS domain, and restore the environment on exit.

    Raises:
        UserError: Every candidate domain id is locked.
    """
    original_environment = dict(os.environ)
    with socket.socket(socket.AF_UNIX) as lock_socket:
        domain_id = _lock_free_domain(lock_socket)
        for name in _DISCOVERY_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(ROS_DOMAIN_ID=str(domain_id), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
        if os.environ.get("ROS_DISTRO") == "humble":
            os.environ["ROS_LOCALHOST_ONLY"] = "1"
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(original_environment)


def _lock_free_domain(lock_socket: socket.socket) -> int:
    """Lock and return the first free domain id that differs from the current ROS_DOMAIN_ID.

    The lock is an abstract socket name: it applies to all users, and the kernel releases it on any exit.
    """
    for domain_id in _DOMAIN_IDS:
        if str(domain_id) == os.environ.get("ROS_DOMAIN_ID"):
            continue
        with contextlib.suppress(OSError):
            lock_socket.bind(f"\0grid_perception/domain/{domain_id}")
            return domain_id
    raise UserError(
        f"DDS domains {_DOMAIN_IDS[0]} to {_DOMAIN_IDS[-1]} are all in use by other demos and tests"
    )
