"""Starting Ray so that it talks to nobody but its own nodes.

Left alone, Ray listens on every interface, asks cloud metadata addresses what it is running on,
and reports usage. It skips the questions if its HOME holds a cluster description.
"""

import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from abas import cache
from abas.cluster import resources
from abas.errors import InputError, RunError
from abas.files import read_text, write_bytes

LOOPBACK = "127.0.0.1"
MIN_TOKEN_LENGTH = 16
OBJECT_STORE_BYTES = 2**30


def _environment(token: str, loopback: bool) -> dict[str, str]:
    home = cache.path("ray-home")
    write_bytes(home / "ray_bootstrap_config.yaml", b"{}\n")
    return {
        "HOME": str(home),
        "ABAS_CACHE": str(cache.root()),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # no client can send to this
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a worker with no GPU sees none
    }


def cluster_token() -> str:
    """The secret that all nodes share. There is no default."""
    file = os.environ.get("RAY_AUTH_TOKEN_PATH")
    token = os.environ.get("RAY_AUTH_TOKEN") or (read_text(Path(file), 4096) if file else "")
    if len(token.strip()) < MIN_TOKEN_LENGTH:
        raise InputError(
            f"a cluster needs a shared secret of at least {MIN_TOKEN_LENGTH} characters. Make one "
            "with `openssl rand -hex 32`, and set RAY_AUTH_TOKEN to it on every node"
        )
    return token.strip()


def _is_loopback(address: str) -> bool:
    return address.partition(":")[0] in (LOOPBACK, "localhost")


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, or else run a private Ray on loopback for the duration."""
    if address:
        resources.require_listening(address)
    loopback = not address or _is_loopback(address)
    environment = _environment(cluster_token() if address else secrets.token_hex(32), loopback)
    scratch = tempfile.mkdtemp(prefix="abas-")
    home = os.environ.get("HOME", str(Path.home()))
    with patch.dict(os.environ, environment):
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            raise InputError("Ray is already running in this process: stop it, or pass workers=0")
        # Ray reads these once, which may have been before the environment was set.
        ray_constants.ENABLE_RAY_CLUSTER = not loopback
        core: Any = ray._raylet
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()
        try:
            _init(address, scratch)
            os.environ["HOME"] = home
            yield
        finally:
            ray.shutdown()
            shutil.rmtree(scratch, ignore_errors=True)


def _init(address: str | None, scratch: str) -> None:
    import ray

    if not address:
        ray.init(
            "local",
            num_cpus=resources.cpus(),
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=scratch,
        )
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise RunError(
            f"cannot use the cluster at {address} ({reason}). Check that RAY_AUTH_TOKEN is the "
            "head's, and that this machine is one of its nodes"
        ) from None


def run_node(
    head: str | None, host: str | None, port: int, cpus: int | None, extra: Sequence[str]
) -> NoReturn:
    """Become a node that joins `head`, or a head if that is None, until this process is ended."""
    token = cluster_token()
    if head:
        host = host or resources.require_listening(head, patience=60)
        role = [f"--address={head}"]
    else:
        host = host or LOOPBACK
        role = ["--head", f"--port={port}", "--include-dashboard=false"]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", *role, "--block"]
    command += [f"--node-ip-address={resources.resolve(host)}", "--disable-usage-stats"]
    command += [f"--num-cpus={resources.cpus() if cpus is None else cpus}", *extra]
    os.execve(sys.executable, command, os.environ | _environment(token, _is_loopback(host)))
