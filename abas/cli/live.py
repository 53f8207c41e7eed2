"""Progress on standard error: one live line on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from abas.progress import Progress

PLAIN_INTERVAL = 10


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def printable(text: str) -> str:
    """File and class names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


class Plain(Progress):
    def __init__(self) -> None:
        self._stage, self._began, self._first, self._shown = "", 0.0, 0.0, 0.0

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began, self._first, self._shown = stage, now, done, -PLAIN_INTERVAL
        left = ""
        if self._first < done < total:
            pace = (now - self._began) / (done - self._first)
            left = f"about {duration(pace * (total - done))} left"
        self._show(stage, min(done / total, 1), ", ".join(filter(None, (left, detail))))

    def _show(self, stage: str, share: float, detail: str) -> None:
        if share == 1 or time.monotonic() - self._shown >= PLAIN_INTERVAL:
            self._shown = time.monotonic()
            self.say(f"{stage}: {share:.0%} {detail}".rstrip())


class Live(Plain):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        super().__init__()
        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            "{task.description}",
            progress.BarColumn(12),
            progress.TaskProgressColumn(),
            progress.TextColumn(
                "{task.fields[detail]}", markup=False, table_column=Column(ratio=1)
            ),
            console=Console(stderr=True),
            transient=True,
            expand=True,
        )
        self._task = self.bar.add_task("Starting", total=1, detail="")

    def _show(self, stage: str, share: float, detail: str) -> None:
        self.bar.update(self._task, description=stage, completed=min(share, 0.999), detail=detail)


@contextmanager
def showing() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Plain()
        return
    live = Live()
    with live.bar:
        yield live
