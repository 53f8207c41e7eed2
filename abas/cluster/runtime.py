"""Starting Ray so that it talks to nobody but its own nodes.

Left alone, Ray listens on every interface, finds its address by connecting to a public resolver,
asks cloud metadata addresses what it is running on, and reports usage. It skips the questions if
its HOME holds a cluster description, and the resolver if it believes that it runs on one machine.
"""

import logging
import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from abas import cache
from abas.cluster import resources
from abas.errors import InputError, RunError, first_line
from abas.files import read_text, write_bytes

LOOPBACK = "127.0.0.1"
MIN_TOKEN_LENGTH = 16
OBJECT_STORE_BYTES = 2**30


def _environment(token: str) -> dict[str, str]:
    home = cache.path("ray-home")
    write_bytes(home / "ray_bootstrap_config.yaml", b"{}\n")
    return {
        "HOME": str(home),
        "ABAS_CACHE": str(cache.root()),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # no client can send to this
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would abort on SIGTERM
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program starves the search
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


@contextmanager
def _known_as(host: str) -> Iterator[None]:
    """Tell the Ray in this process its address, which it would otherwise go and look for."""
    with (
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True),
        patch("ray._private.services.node_ip_address_from_perspective", lambda *_: host),
    ):
        yield


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, or else run a private Ray on loopback for the duration."""
    host = resources.require_listening(address) if address else LOOPBACK
    environment = _environment(cluster_token() if address else secrets.token_hex(32))
    scratch = tempfile.mkdtemp(prefix="abas-")
    home = os.environ.get("HOME", str(Path.home()))
    with patch.dict(os.environ, environment), _known_as(host):
        import ray

        if ray.is_initialized():
            raise InputError("Ray is already running in this process: stop it, or pass workers=0")
        # Ray reads these once, which may have been before the environment was set.
        core: Any = ray._raylet
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()
        try:
            with _keeping_sigterm():
                _init(address, scratch)
            os.environ["HOME"] = home
            yield
        finally:
            ray.shutdown()
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler that exits at once, and never takes it away."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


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
        raise RunError(
            f"cannot use the cluster at {address} ({first_line(error)}). Check that "
            "RAY_AUTH_TOKEN is the head's, and that this machine is one of its nodes"
        ) from None


def run_node(
    head: str | None, host: str | None, port: int, cpus: int | None, extra: Sequence[str]
) -> None:
    """Become a node that joins `head`, or a head if that is None, until this process is ended."""
    token = cluster_token()
    if head:
        seen_as = resources.require_listening(head, patience=120)
        role = [f"--address={head}"]
    else:
        seen_as, role = LOOPBACK, ["--head", f"--port={port}", "--include-dashboard=false"]
    host = resources.resolve(host) if host else seen_as
    flags = [*role, f"--node-ip-address={host}", "--block", "--disable-usage-stats"]
    flags += [f"--num-cpus={resources.cpus() if cpus is None else cpus}", *extra]
    with patch.dict(os.environ, _environment(token)), _known_as(host):
        from ray.scripts.scripts import start

        start.main(flags, "abas cluster", standalone_mode=False)
