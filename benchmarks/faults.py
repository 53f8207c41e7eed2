"""Kill the master with SIGKILL at random moments, and compare the run with an undisturbed one."""

import json
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from abas.runs.folder import PLAN
from abas.runs.journal import Journal
from benchmarks.tasks import BACKBONES, arguments, as_flags

SEARCH = BACKBONES["msdnet"] | {"workers": 1, "trials": 20, "steps": 30, "probe": 256}
SEARCH |= {"exit_trials": 3, "exit_steps": 90}


def outcome(run: Path) -> object:
    history = Journal(run / "journal.jsonl").history
    trials = {key: (t.job, replace(t.outcome, seconds=0)) for key, t in history.trials.items()}
    return trials, history.digests, history.leaders


def whole_lines(run: Path) -> list[bytes]:
    file = run / "journal.jsonl"
    return file.read_bytes().split(b"\n")[:-1] if file.exists() else []


def main() -> None:
    bench, options = arguments(__doc__, kills={"type": int, "default": 50})
    domains = {
        "source": bench.domain("digits", "rendered"),
        "target": bench.domain("digits", "handwritten"),
    }
    root, rng = bench.out / "faults", random.Random(0)
    shutil.rmtree(root, ignore_errors=True)

    def launch(run: Path) -> subprocess.Popen[bytes]:
        begun = (run / PLAN).exists()
        words = (
            ["resume", str(run)]
            if begun
            else ["search", *as_flags(SEARCH | domains | {"out": run})]
        )
        return subprocess.Popen(
            [sys.executable, "-m", "abas", *words],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    assert launch(root / "undisturbed").wait() == 0
    kills = runs = 0
    while kills < options.kills:
        run, runs = root / f"run{runs}", runs + 1
        while Journal(run / "journal.jsonl").history.state != "finished":
            before, master = whole_lines(run), launch(run)
            if kills < options.kills:
                starting = rng.random() < 0.2  # otherwise, wait until trials are being handed out
                while (
                    not starting
                    and master.poll() is None
                    and len(whole_lines(run)) < len(before) + 2
                ):
                    time.sleep(0.02)
                time.sleep(rng.uniform(0, 8 if starting else 2))
                kills += master.poll() is None
                master.kill()
            assert master.wait() in (0, -9)
            assert whole_lines(run)[: len(before)] == before, "a recorded event was lost"
        told = [
            event["key"] for event in map(json.loads, whole_lines(run)) if event["event"] == "tell"
        ]
        assert len(told) == len(set(told)), "a trial was recorded twice"
        assert outcome(run) == outcome(root / "undisturbed"), "the run differs"
        print(
            f"{kills} kills so far; run {runs}: {len(told)} trials, weights and winner identical",
            flush=True,
        )


if __name__ == "__main__":
    main()
