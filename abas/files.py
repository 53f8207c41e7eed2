"""Reading and writing files safely."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abas.errors import InputError

MAX_YAML_BYTES = 256 * 2**10
MAX_YAML_DEPTH = 20
PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, ensure_ascii=True).encode() + b"\n")


def write_yaml(path: Path, value: Any) -> None:
    from ruamel.yaml import YAML

    with replacing(path) as scratch:
        YAML().dump(value, scratch)


def read_text(path: Path, max_bytes: int) -> str:
    """A user's UTF-8 file, with or without a byte-order mark and with any line ending."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it with the UTF-8 encoding") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML 1.2 mapping: `1e-3` is a number, `off` is text, and a repeated key is an error."""
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.composer import MaxDepthExceededError

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_YAML_DEPTH
    text = read_text(path, MAX_YAML_BYTES)
    try:
        value = yaml.load(text)
    except MaxDepthExceededError:
        raise InputError(f"{path} is nested more than {MAX_YAML_DEPTH} levels deep") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line}: {getattr(error, 'problem', error)}") from None
    if not isinstance(value, dict | None):
        raise InputError(f"{path} must hold `key: value` lines")
    return value or {}


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """One of abas's own JSON files, which must be in a format that this release knows."""
    try:
        value: dict[str, Any] = json.loads(read_text(path, 2**30))
        found = value["format"]
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError(f"{path} is damaged or was not written by abas") from None
    with naming(path):
        check_format(found, version)
    return value


def check_format(found: object, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise InputError(f"it is in format {found}, and this abas reads up to {newest}: upgrade it")


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Prefix input errors with the file or key that they come from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
