"""Which cluster and which user a kubeconfig, or a list of them, names. The rules are kubectl's."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from allocator.errors import UserError

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Context(NamedTuple):
    """`cluster` and `user` are as in the file, without empty values and with absolute paths."""

    name: str
    namespace: str | None
    cluster: dict[str, Any]
    user: dict[str, Any]


class _Named(msgspec.Struct):
    name: str = ""
    cluster: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Named] | None = None
    contexts: list[_Named] | None = None
    users: list[_Named] | None = None


def find(given: Path | str | None) -> list[Path]:
    """The file that was named, which must exist; else those of $KUBECONFIG; else ~/.kube/config."""
    if given and not Path(given).exists():
        raise UserError(f"there is no kubeconfig at {given}")
    listed = [given] if given else filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    return [Path(path).absolute() for path in listed] or [Path("~/.kube/config").expanduser()]


def read(paths: list[Path], name: str | None) -> Context | None:
    """The context `name`, or the current one. None if the files hold nothing at all.

    The first file to name a current context, a context, a cluster or a user decides what it is.
    """
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for path in filter(Path.exists, paths):
        file = _parse(path)
        name = name or file.current_context
        entries = _entries(file, path) | entries
    if not (entries or name):
        return None

    def unusable(reason: str) -> UserError:
        return UserError(f"cannot use {describe(paths)}: {reason}")

    if (context := entries.get(("context", name or ""))) is None:
        known = ", ".join(key for kind, key in entries if kind == "context") or "none"
        problem = f"there is no context {name!r}" if name else "there is no current-context"
        raise unusable(f"{problem}; --context takes one of: {known}")
    cluster = entries.get(("cluster", context.get("cluster", "")), {})
    if "server" not in cluster:
        raise unusable(f"the cluster of the context {name!r} is missing, or names no server")
    user = entries.get(("user", context.get("user", "")), {})
    return Context(name or "", context.get("namespace"), cluster, user)


def describe(paths: list[Path]) -> str:
    return os.pathsep.join(map(str, paths))


def _parse(path: Path) -> _File:
    try:
        return msgspec.yaml.decode(path.read_bytes(), type=_File | None) or _File()
    except (msgspec.DecodeError, OSError) as error:
        raise UserError(f"cannot use {path}: {error}") from error


def _entries(file: _File, path: Path) -> dict[tuple[str, str], dict[str, Any]]:
    entries = {}
    for kind in ("cluster", "context", "user"):
        for named in getattr(file, f"{kind}s") or ():
            if (kind, named.name) in entries:
                raise UserError(f"cannot use {path}: it has two {kind}s named {named.name!r}")
            entry = {key: value for key, value in (getattr(named, kind) or {}).items() if value}
            entry |= {key: str(path.parent / str(entry[key])) for key in _FILES if key in entry}
            if isinstance(plugin := entry.get("exec"), dict) and os.sep in str(plugin.get("command")):
                plugin["command"] = str(path.parent / plugin["command"])
            entries[kind, named.name] = entry
    return entries
