"""What this machine may use, and how it reaches the head."""

import os
import socket
import time

from joblib import cpu_count

from abas.errors import InputError


def cpus() -> int:
    """The cores that affinity, a container's quota and Slurm leave to this process."""
    allowed: int = cpu_count()
    return min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK", allowed)))


def resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        raise InputError(f"cannot resolve {host}: {error.strerror}") from None


def require_listening(address: str, patience: float = 0) -> str:
    """Wait until the head answers. Returns this machine's address as the head sees it."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(f"'{address}' is no address: write it as HOST:PORT")
    deadline = time.monotonic() + patience
    while True:
        try:
            with socket.create_connection((host, int(port)), timeout=5) as connection:
                return str(connection.getsockname()[0])
        except OSError as error:
            if time.monotonic() >= deadline:
                raise InputError(f"no cluster answers at {address}: {error}") from None
        time.sleep(1)
