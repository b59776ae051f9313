"""ROS parameter files: unused sections, and the precedence of launch arguments over them."""

from __future__ import annotations

import atexit
import difflib
import json
import re
import tempfile
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, Mapping

import yaml

from grid_perception.core.errors import UserError
from grid_perception.core.yaml_files import MAX_YAML_BYTES

Sections = Dict[str, Dict[str, Any]]  # parameter values by node name pattern and parameter name
_PARAMETERS_KEY = "ros__parameters"
_REGEX_BY_WILDCARD = {"*": r"/\w+", "**": r"(/\w+)*"}


class ParameterFile:
    """The parameter names in each section of a ROS parameter file. A section's key is a node name pattern."""

    def __init__(self, path: Path) -> None:
        """Parse the file at `path` with libyaml, as ROS does.

        Raises:
            UserError: The file is unreadable, too large, or not a ROS parameter file.
        """
        self.path = path
        self._names_by_key: dict[str, set[str]] = {}
        try:
            if path.stat().st_size > MAX_YAML_BYTES:
                raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB")
            # Unlike a loaded dict, the node tree keeps repeated keys, which ROS merges.
            root = yaml.compose(path.read_bytes(), yaml.CBaseLoader)
        except (OSError, yaml.YAMLError) as error:
            raise UserError(f"{path}: cannot read the parameter file: {error}") from error
        if root is not None:
            self._add_sections(root, "", set())

    def list_unused_sections(self, node_names: Collection[str], namespace: str) -> Iterator[str]:
        """Yield a warning for each section that resembles one of `node_names` but applies to none.

        Sections of other packages' nodes are ignored, and so are those of another instance of a node,
        if the instance in `namespace` has a section too.
        """
        full_names = [f"{namespace.rstrip('/')}/{name}" for name in node_names]
        used_keys = {
            key for key in self._names_by_key if any(_matches_node(key, name) for name in full_names)
        }
        configured_names = {key.rpartition("/")[2] for key in used_keys}
        for key in sorted(set(self._names_by_key) - used_keys):
            key_namespace, _, name = key.rpartition("/")
            if key_namespace and name in configured_names:
                continue
            for node_name in difflib.get_close_matches(name, node_names, n=1, cutoff=0.85):
                yield (
                    f"{self.path}: the section {key} is ignored, because the node is "
                    f"{namespace.rstrip('/')}/{node_name}; rename the section to /**/{node_name}"
                )

    def build_overrides(self, parameters: Mapping[str, Any]) -> Sections:
        """Return the sections of a later file that give `parameters` precedence over this file.

        A `-p` option belongs to the section `/**`, which ROS ranks below a section that names a node.
        Each value is therefore repeated under the key of every section that sets that parameter.
        """
        return {
            key: {name: parameters[name] for name in names.intersection(parameters)}
            for key, names in self._names_by_key.items()
            if names.intersection(parameters)
        }

    def _add_sections(self, node: yaml.Node, key: str, visited_nodes: set[yaml.Node]) -> None:
        """Record the sections under `node`, joining nested keys with a slash."""
        if not isinstance(node, yaml.MappingNode) or node in visited_nodes:
            raise UserError(
                f"{self.path}:{node.start_mark.line + 1}: expected a node name, then {_PARAMETERS_KEY} "
                "with the parameters, and no YAML alias"
            )
        visited_nodes.add(node)
        for child_key, child in node.value:
            if child_key.value != _PARAMETERS_KEY:
                separator = "/" if key and not key.endswith("/") else ""
                self._add_sections(child, f"{key}{separator}{child_key.value}", visited_nodes)
            elif isinstance(child, yaml.MappingNode):
                self._names_by_key.setdefault(key, set()).update(str(name.value) for name, _ in child.value)


def write_temporary_parameter_file(sections: Sections) -> Path:
    """Write `sections` to a file that only this user can read, and that is deleted when the process exits."""
    document = {key: {_PARAMETERS_KEY: parameters} for key, parameters in sections.items()}
    with tempfile.NamedTemporaryFile(prefix="grid_perception_", suffix=".yaml", delete=False) as file:
        file.write(json.dumps(document, ensure_ascii=False).encode())  # JSON is YAML with quoted strings.
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return Path(file.name)


def _matches_node(key: str, full_name: str) -> bool:
    """Return whether the section `key`, with any `*` and `**` wildcards, applies to the node `full_name`."""
    tokens = key.strip("/").split("/")
    pattern = "".join(_REGEX_BY_WILDCARD.get(token, f"/{re.escape(token)}") for token in tokens)
    return re.fullmatch(pattern, full_name) is not None
