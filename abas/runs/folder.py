"""The folder of one run: its plan, its journal, and the files of the trials that still matter."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from abas import cache
from abas.errors import InputError, RunError
from abas.files import PARTIAL, read_versioned, write_bytes, write_json
from abas.records import Trial
from abas.runs.journal import History, Journal
from abas.settings import Settings, migrated

FORMAT = 2
PLAN = "run.json"


@dataclass(frozen=True)
class Plan:
    """Everything that a run was started with, so that it can go on from its folder alone."""

    source: str
    target: str
    """Absolute, or relative to the run's folder if the images are inside it."""
    settings: Settings
    space: dict[str, Any]
    exit_space: dict[str, Any]
    score: dict[str, Any]
    baseline: dict[str, Any] | None
    """The source-only configuration. `abas train` has none."""
    classes: list[str]
    layout: dict[str, Any]
    pretrained: bool
    backbone_digest: str
    fingerprint: dict[str, str]
    notices: list[str]
    versions: dict[str, str]


class Run:
    def __init__(self, path: Path) -> None:
        if not (path / PLAN).is_file():
            raise InputError(f"{path} is no run: it has no {PLAN}")
        fields = read_versioned(path / PLAN, FORMAT)
        self.path = path
        try:
            settings = migrated(fields.pop("settings"), fields.pop("format"))
            self.plan = Plan(settings=Settings.of(settings), **fields)
        except (KeyError, TypeError):
            raise InputError(f"{path / PLAN} is damaged") from None
        self.journal = Journal(path / "journal.jsonl")

    @property
    def history(self) -> History:
        return self.journal.history

    @property
    def winner(self) -> Trial:
        if self.history.winner is None:
            why = self.history.reason or "no trial has been scored yet"
            raise RunError(f"{self.path} has no model: {why}")
        return self.history.winner

    @property
    def backbone(self) -> Path:
        return self.path / "backbone.safetensors"

    @property
    def images(self) -> Path:
        return self.path / "images.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def quoted(self) -> str:
        """The path, ready to be pasted into a shell."""
        return shlex.quote(str(self.path))

    def state(self) -> str:
        """running, finished, stopped or failed."""
        if self.history.state == "running":
            with suppress(Timeout, OSError), FileLock(self.path / ".lock", timeout=0):
                return "stopped"  # its master was killed
        return self.history.state

    def record(self, trial: Trial, files: dict[str, bytes]) -> None:
        for kind, data in files.items():
            write_bytes(self._file(trial.job.key, kind), data)
        self.journal.tell(trial, {kind: cache.digest(data) for kind, data in files.items()})

    def read(self, key: str, kind: str) -> bytes:
        file = self._file(key, kind)
        data = file.read_bytes() if file.exists() else b""
        if cache.digest(data) != self.history.digests[key].get(kind):
            raise RunError(
                f"{file} is missing or damaged. To train the winner again, run "
                f"`abas export {self.quoted} --format config --out DIR`, then `abas train`"
            )
        return data

    def files_to_continue(self, key: str) -> dict[str, bytes]:
        """Nothing if any is damaged: training from step 0 comes to the same result."""
        try:
            return {kind: self.read(key, kind) for kind in self.history.digests[key]}
        except RunError:
            return {}

    def prune(self, teacher: str, resumable: set[str], finalists: set[str]) -> None:
        """Delete the weights that can no longer win, of the trials that `teacher` teaches."""
        keep = {"checkpoint": resumable, "model": resumable | finalists}
        for file in (self.path / "weights").glob(f"*{cache.SUFFIX}"):
            key, _, kind = file.stem.partition(".")
            job = self.history.jobs.get(key)
            if job and (
                key not in keep[kind] if job.teacher == teacher else self._orphan(job.teacher)
            ):
                file.unlink()

    def _orphan(self, teacher: str) -> bool:
        """Whether these are the early exits of a trial whose own model is gone."""
        return bool(teacher) and not self._file(teacher, "model").exists()

    def _file(self, key: str, kind: str) -> Path:
        if kind == "snapshots":
            return self.path / "snapshots" / f"{key}{cache.SUFFIX}"
        return self.path / "weights" / f"{key}.{kind}{cache.SUFFIX}"


def write_plan(path: Path, plan: Plan) -> None:
    write_json(path / PLAN, {"format": FORMAT, **asdict(plan)})


def refuse_used(path: Path, *inputs: Path) -> None:
    """A run needs an empty folder, apart from any that holds its `inputs`."""
    if (path / PLAN).exists():
        raise InputError(
            f"{path} already holds a run: continue it with `abas resume {shlex.quote(str(path))}`, "
            "or choose another --out"
        )
    others = (
        file for file in path.glob("[!.]*") if not any(i.is_relative_to(file) for i in inputs)
    )
    if path.is_file() or any(others):
        raise InputError(f"{path} exists and is not an empty folder: choose another --out")


@contextmanager
def owning(path: Path) -> Iterator[None]:
    """Be the one master of this folder."""
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(f"another abas is already running in {path}") from None
    try:
        for leftover in path.rglob(f".*{PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()
