"""Loading of user-written YAML into pydantic models, with line numbers in error messages."""

from __future__ import annotations

import difflib
import functools
import itertools
from pathlib import Path
from typing import Any, ClassVar, Collection, Mapping, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from grid_perception.core.errors import UserError
from grid_perception.core.text import escape_control_characters

Model = TypeVar("Model", bound=BaseModel)
MAX_YAML_BYTES = 2 << 20
_MAX_REPORTED_ERRORS = 5
_ROOT_NAME = "the file"


class _StringScalarLoader(yaml.SafeLoader):
    """Loads scalars as strings for pydantic to convert, so that `on` is not True and `007` is not 7."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Compose a mapping node, and reject duplicate keys."""
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Construct a value, and report one that contradicts its explicit tag, such as `!!int abc`."""
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            problem = f"the value is not a valid !!{node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Construct a mapping without its null values, so that the model's defaults apply to them."""
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}


def load_yaml(path: Path | str, model: type[Model]) -> Model:
    """Load the YAML file at `path`, and validate it as an instance of `model`.

    Raises:
        UserError: The file is unreadable, too large, malformed or invalid. The message gives the line.
    """
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB")
        loader = _StringScalarLoader(path.read_bytes())
        root = loader.get_single_node()
        if root and _count_expanded_nodes(root) > MAX_YAML_BYTES:
            raise UserError(f"{path}: its aliases expand to more than the limit of {MAX_YAML_BYTES} values")
        document = loader.construct_document(root) if root else None
        return model.model_validate(document or {})
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(escape_control_characters(f"{path}:{line_number}: {error.problem}")) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not YAML in UTF-8 ({str(error).splitlines()[0]})") from error
    except ValidationError as error:
        # Unknown keys are listed first, since a misspelt key explains why another is missing.
        field_errors = sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        lines = [
            f"{path}:{_find_line_number(root, details['loc'])}: {_format_field_error(details, model)}"
            for details in field_errors[:_MAX_REPORTED_ERRORS]
        ]
        raise UserError(escape_control_characters("\n".join(lines))) from error


def format_suggestion(name: str, valid_names: Collection[str]) -> str:
    """Return "; did you mean X?" for the valid name closest to `name`, or "" if `valid_names` is empty."""
    lowercase_names = [valid_name.lower() for valid_name in valid_names]
    closest_names = difflib.get_close_matches(name.lower(), lowercase_names, n=1, cutoff=0)
    return "".join(
        f"; did you mean {valid_name}?" for valid_name in valid_names if valid_name.lower() in closest_names
    )


def _count_expanded_nodes(root: yaml.Node) -> int:
    """Count the nodes after alias expansion, by which a few lines can produce billions of values."""

    @functools.lru_cache(maxsize=None)
    def count_nodes(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = itertools.chain.from_iterable(node.value)
        return 1 + sum(map(count_nodes, children))

    return count_nodes(root)


def _format_field_error(details: Mapping[str, Any], model: type[BaseModel]) -> str:
    """Format one element of `ValidationError.errors()` as a message for the user."""
    *parent_keys, key = details["loc"] or (_ROOT_NAME,)
    if details["type"] == "extra_forbidden":
        for parent_key in parent_keys:
            if parent_key in model.model_fields:
                model = _find_nested_model(model.model_fields[parent_key].annotation) or model
        return f"unknown key {key}{format_suggestion(str(key), model.model_fields)}"
    field_names = [element for element in details["loc"] if isinstance(element, str)]
    name = field_names[-1] if field_names else _ROOT_NAME
    if details["type"] == "missing":
        return f"{name} is missing" if isinstance(key, str) else f"{name} has too few values"
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    rejected_value = f" cannot be {details['input']!r}" if isinstance(details["input"], str) else ""
    requirement = "Input should be keys with values" if details["type"] == "model_type" else details["msg"]
    return f"{name}{rejected_value}: {requirement}"


def _find_nested_model(annotation: Any) -> type[BaseModel] | None:
    """Return the first pydantic model in `annotation`, searching inside List, Dict and Optional."""
    type_arguments = get_args(annotation)
    if not type_arguments:
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    for type_argument in type_arguments:
        model = _find_nested_model(type_argument)
        if model is not None:
            return model
    return None


def _find_line_number(node: Any, location: tuple[Any, ...]) -> int:
    """Return the 1-based line of the deepest existing node on the pydantic error path `location`."""
    mark = node.start_mark if node else None
    for element in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(element, int) and element < len(node.value):
            node = node.value[element]
            mark = node.start_mark
        elif isinstance(node, yaml.MappingNode):
            matching_entries = [(key, value) for key, value in node.value if key.value == element]
            if not matching_entries:
                mark = node.start_mark
                break
            key, node = matching_entries[0]
            mark = key.start_mark
    return mark.line + 1 if mark else 1
