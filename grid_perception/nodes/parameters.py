"""Declares ROS parameters from a pydantic model, which defines each default, bound and description once."""

from __future__ import annotations

import difflib
from typing import Any, Collection, Iterator, Mapping, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from grid_perception.core.errors import UserError
from grid_perception.profiles.profile import Profile, load_profile
from grid_perception.sources.streams import is_stream_url, redact_url

Settings = TypeVar("Settings", bound=BaseModel)
_BOUND_LABELS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def declare_settings(node: Node, defaults: Settings, writable_names: Collection[str] = ()) -> Settings:
    """Declare each leaf field of `defaults` as a parameter, and return the settings with the user's values.

    A stream's URL is declared without its credentials, which only the returned settings have.

    Args:
        node: The node on which to declare the parameters.
        defaults: The default values. A nested field gets a dotted name, such as `no_helmet.delay_s`.
        writable_names: The parameters that can be set at run time. All others are read-only.

    Raises:
        UserError: A parameter value is invalid.
    """
    values = {}
    for name, field, default in _iterate_leaf_fields(defaults):
        descriptor = ParameterDescriptor(
            description=field.description or "",
            additional_constraints=_describe_bounds(field),
            read_only=name not in writable_names,
            dynamic_typing=True,  # pydantic checks the type, and accepts 1 for 1.0 where rclpy would not.
        )
        override = node._parameter_overrides.get(name)
        value = default if override is None else override.value
        if isinstance(value, str) and is_stream_url(value):  # Any node can read a parameter.
            node.declare_parameter(name, redact_url(value), descriptor, ignore_override=True)
            values[name] = value
        else:
            values[name] = node.declare_parameter(name, default, descriptor).value
    _log_misspelled_parameters(node, values)
    try:
        return override_settings(defaults, values)
    except UserError as error:
        raise UserError(f"{node.get_name()}: {error}") from error


def declare_profile(node: Node) -> Profile | None:
    """Declare the `profile` parameter, and return the profile that it names, or None if it is empty."""
    description = "Name or path of the profile that provides the defaults of the other parameters"
    descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
    name = node.declare_parameter("profile", "", descriptor).value
    return load_profile(str(name)) if name else None


def override_settings(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Return a validated copy of `settings` with `values`, whose keys are dotted parameter names.

    Raises:
        UserError: A value is invalid.
    """
    document = settings.model_dump()
    for name, value in values.items():
        *sections, field_name = name.split(".")
        parent = document
        for section in sections:
            parent = parent[section]
        parent[field_name] = value
    try:
        return type(settings).model_validate(document)
    except ValidationError as error:
        details = error.errors()[0]
        name = ".".join(map(str, details["loc"]))
        raise UserError(f"parameter {name} cannot be {details['input']!r}: {details['msg']}") from error


def _iterate_leaf_fields(settings: BaseModel, prefix: str = "") -> Iterator[tuple[str, FieldInfo, Any]]:
    """Yield the dotted name, definition and value of each field that is not itself a model."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            yield from _iterate_leaf_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, field, value


def _describe_bounds(field: FieldInfo) -> str:
    """Return the field's numeric bounds as text, such as "at least 0, at most 1"."""
    descriptions = []
    for constraint in field.metadata:
        for attribute, label in _BOUND_LABELS.items():
            bound = getattr(constraint, attribute, None)
            if bound is not None:
                descriptions.append(f"{label} {bound}")
    return ", ".join(descriptions)


def _log_misspelled_parameters(node: Node, declared_names: Collection[str]) -> None:
    """Log a warning for each undeclared override that resembles a declared name.

    Other overrides are ignored, because the `/**` section of a file also has other nodes' parameters.
    """
    for name in node._parameter_overrides:
        if node.has_parameter(name):
            continue
        matches = difflib.get_close_matches(name, declared_names, n=1, cutoff=0.8)
        if matches:
            node.get_logger().warning(f"there is no parameter {name}; did you mean {matches[0]}?")
