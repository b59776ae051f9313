"""Model bundles: directories of network files with a manifest. Loading one executes no code from it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from grid_perception.core.errors import UserError
from grid_perception.inference.manifest import FORMAT_VERSION, Manifest, NetworkSpec, StoredFile

SHIPPED_MODELS_DIRECTORY = Path(__file__).parent.parent / "models"
MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class Bundle:
    """Provides access to the manifest and the hash-verified files of one model directory."""

    directory: Path
    manifest: Manifest

    @staticmethod
    def from_directory(directory: Path) -> Bundle:
        """Load and validate the manifest in `directory`.

        Raises:
            UserError: The manifest is missing, invalid, or has a newer format version.
        """
        path = directory / MANIFEST_NAME
        try:
            document = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} is from a newer grid_perception; upgrade to use it")
            return Bundle(directory, Manifest.model_validate(document))
        except OSError as error:
            raise UserError(f"no model bundle in {directory}: {MANIFEST_NAME}: {error.strerror}") from error
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise UserError(f"{path}: {field_path}: {first_error['msg']}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} is not a bundle's manifest: {error!r}") from error

    def save_manifest(self) -> None:
        """Write manifest.json into the bundle's directory."""
        text = self.manifest.model_dump_json(indent=2) + "\n"
        (self.directory / MANIFEST_NAME).write_text(text, encoding="utf-8")

    @property
    def model_hash(self) -> str:
        """Return a 16-digit hash of the manifest without `figures`. It covers weights and thresholds."""
        return hashlib.sha256(self.manifest.model_dump_json(exclude={"figures"}).encode()).hexdigest()[:16]

    def get_network_spec(self, name: str) -> NetworkSpec:
        """Return the specification of the network `name`, or raise UserError if the bundle has none."""
        specs = self.manifest.get_all_networks()
        if name not in specs:
            raise UserError(f"the bundle in {self.directory} has no {name} network")
        return specs[name]

    def read_file(self, file: StoredFile) -> bytes:
        """Return the content of `file`, or raise UserError if it is unreadable or has the wrong hash."""
        return read_bundle_file(self.directory, file)

    def copy_network(self, name: str, output_directory: Path, new_name: str) -> NetworkSpec:
        """Copy the files of network `name` to `output_directory` as `new_name`, and return the new spec."""
        spec = self.get_network_spec(name)
        suffixes_by_field = {"int8": "int8.onnx", "float16": "float16.onnx", "self_test": "self_test.npz"}
        copied_files = {}
        for field_name, suffix in suffixes_by_field.items():
            content = self.read_file(getattr(spec, field_name))
            copied_files[field_name] = write_bundle_file(output_directory, f"{new_name}.{suffix}", content)
        return spec.model_copy(update=copied_files)


def read_bundle_file(directory: Path, file: StoredFile) -> bytes:
    """Return the content of `file` in the bundle directory `directory`.

    Raises:
        UserError: The file is unreadable, or its SHA-256 differs from `file.sha256`.
    """
    path = directory / file.name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise UserError(f"{path} is damaged: its hash differs from the manifest's")
    return content


def write_bundle_file(directory: Path, name: str, content: bytes) -> StoredFile:
    """Write `content` to `directory / name`, creating the directory, and return its manifest entry."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(content)
    return StoredFile(name=name, sha256=hashlib.sha256(content).hexdigest())
