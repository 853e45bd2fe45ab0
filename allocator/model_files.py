"""Model files: safetensors, with a header that says what the weights are and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from allocator.errors import UserError
from allocator.own_files import OwnFile


@dataclass
class ModelFile:
    kind: str  # which network the weights belong to
    tensors: dict[str, np.ndarray]
    settings: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    format_version: int = 1  # each kind counts its own


def own_file(path: Path, kind: str) -> OwnFile:
    """A model replaces only one of its own kind."""
    return OwnFile(path, rb'^.{8}\{"__metadata__":\{"cpushare":.*?\\"kind\\": \\"%b\\"' % kind.encode())


def save(path: Path, model: ModelFile) -> None:
    """Write the file whole or not at all."""
    tensors = {name: np.array(tensor, order="C") for name, tensor in model.tensors.items()}
    header = {
        "format_version": model.format_version,
        "kind": model.kind,
        "settings": model.settings,
        "scores": model.scores,
        "sha256": _checksum(tensors),
    }
    own_file(path, model.kind).write(safetensors.numpy.save(tensors, {"cpushare": json.dumps(header)}))


def load(path: Path, kind: str, newest_version: int = 1) -> ModelFile:
    """Read a model of this kind, or say what is wrong with the file."""
    if not path.is_file():
        raise UserError(f"{path}: no such model file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "cpushare" not in metadata:
                raise UserError(f"{path} is a safetensors file, but not a cpushare model")
            header = json.loads(metadata["cpushare"])
            version = header["format_version"]
            if header.get("kind", kind) == kind and version not in range(1, newest_version + 1):
                raise UserError(f"{path} has format version {version}, not {newest_version}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        model, checksum = (
            ModelFile(header["kind"], tensors, header["settings"], header["scores"], version),
            header["sha256"],
        )
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not a model file: {error}") from None
    if model.kind != kind:
        raise UserError(f"{path} holds a {model.kind} model, not a {kind} model")
    if checksum != _checksum(tensors):
        raise UserError(f"{path} is damaged: its weights do not match its checksum")
    return model


def identify(path: Path) -> str:
    """The start of the file's SHA-256."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _checksum(tensors: Mapping[str, np.ndarray]) -> str:
    return hashlib.sha256(
        b"".join(name.encode() + tensors[name].tobytes() for name in sorted(tensors))
    ).hexdigest()
