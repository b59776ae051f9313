"""Detectors and alarms for substation patrol robots and power line drones."""

from __future__ import annotations

import os
import pkgutil
import re
from pathlib import Path

# colcon generates msg, srv and action into its own copy of this package. A checkout or a pip
# installation earlier on sys.path would otherwise shadow them.
__path__ = pkgutil.extend_path(__path__, __name__)

# ONNX Runtime sends telemetry unless this is set before its import; its API takes effect too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def get_resource_path(name: str) -> Path:
    """Return the path of `config`, `msg` or `package.xml`.

    They are inside the package directory when it is installed, and next to it in a checkout.
    """
    package_directory = Path(__file__).parent
    installed_path = package_directory / name
    return installed_path if installed_path.exists() else package_directory.parent / name


def _read_version() -> str:
    package_xml = get_resource_path("package.xml").read_text("utf-8")
    version: str = re.findall("<version>(.+)</version>", package_xml)[0]
    return version


__version__ = _read_version()
