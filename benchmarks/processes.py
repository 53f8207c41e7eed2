"""Running the `abas` command while watching its clock and its memory."""

import re
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass
class Usage:
    seconds: float = 0.0
    output: str = ""
    samples: list[dict[str, int]] = field(default_factory=list)
    """Bytes of memory (PSS) by role, once a second. Mapped files are a role of their own."""

    @property
    def peak_gb(self) -> float:
        return max((sum(sample.values()) for sample in self.samples), default=0) / 1e9

    @property
    def needed_gb(self) -> float:
        """The peak without mapped files, which the kernel drops when memory is short."""
        return max((sum(s.values()) - s["files"] for s in self.samples), default=0) / 1e9


def abas(*words: object, env: Mapping[str, str] | None = None, watch: bool = True) -> Usage:
    usage, started = Usage(), time.monotonic()
    command = [sys.executable, "-m", "abas", *map(str, words)]
    with psutil.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        while True:
            try:
                usage.output = process.communicate(timeout=1 if watch else None)[0]
                break
            except subprocess.TimeoutExpired:
                usage.samples.append(_memory(process))
    usage.seconds = time.monotonic() - started
    assert process.returncode == 0, command
    return usage


def _memory(master: psutil.Process) -> dict[str, int]:
    sample = {"master": 0, "workers": 0, "ray": 0, "files": 0}
    with suppress(psutil.Error, OSError):
        for process in [master, *master.children(recursive=True)]:
            is_worker = process.name().startswith("ray::Worker")
            role = "master" if process is master else "workers" if is_worker else "ray"
            summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            for kind, kilobytes in re.findall(r"Pss_(Anon|Shmem|File): +(\d+)", summary):
                sample["files" if kind == "File" else role] += 1024 * int(kilobytes)
    return sample
