"""A folder of immutable files, each named after the hash of its contents.

A name therefore means the same bytes on every node, two searches can share the folder without
locks, and damage is found by hashing again.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from abas.files import write_bytes

SUFFIX = ".safetensors"
FORMAT = 1


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def shelf(kind: str, **recipe: Any) -> str:
    """The subfolder for everything that is made by one recipe."""
    return f"{kind}/{digest(json.dumps([FORMAT, recipe], sort_keys=True).encode())}"


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abas"
    return Path(os.environ.get("ABAS_CACHE") or default).expanduser().resolve()


def path(name: str) -> Path:
    return root() / name


def put(folder: str, data: bytes) -> str:
    """Store `data` and return its name."""
    name = f"{folder}/{digest(data)}{SUFFIX}"
    if not intact(name):
        write_bytes(path(name), data)
    return name


def names(folder: str) -> list[str]:
    return sorted(f"{folder}/{file.name}" for file in path(folder).glob(f"*{SUFFIX}"))


def intact(name: str) -> bool:
    """Whether the file is there and whole. A damaged one is removed, so that it is made again."""
    file = path(name)
    try:
        if file_digest(file) == file.stem:
            return True
    except FileNotFoundError:
        return False
    file.unlink(missing_ok=True)
    return False
