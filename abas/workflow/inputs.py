"""Reading a run's two domains, and what there is to say about them."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from abas import cache
from abas.data import domains
from abas.data.augment import Views
from abas.data.domains import Domain, Source
from abas.files import read_versioned, write_json
from abas.progress import Progress
from abas.runs.folder import FORMAT

FEW_TARGETS = 100
FEW_PER_CLASS = 10
SHOWN = 5


@dataclass(frozen=True)
class Inputs:
    source: Source
    target: Domain

    @staticmethod
    def read(source: Path, target: Path, views: Views, progress: Progress) -> "Inputs":
        side = views.side
        labelled = domains.read_source(
            source, side, partial(progress.update, "Decoding the source")
        )
        other = domains.read_target(target, side, partial(progress.update, "Decoding the target"))
        return Inputs(labelled, other)

    @property
    def class_counts(self) -> dict[str, int]:
        counts = Counter(self.source.labels)
        return {name: counts[label] for label, name in enumerate(self.source.classes)}

    def fingerprint(self) -> dict[str, str]:
        """Of the contents alone: moving or renaming files does not change it."""
        source = [self.source.ids, self.source.labels, self.source.classes]
        parts = {"source": source, "target": self.target.ids}
        return {name: cache.digest(json.dumps(part).encode()) for name, part in parts.items()}

    def duplicates(self) -> list[str]:
        """The target's files that are, byte for byte, in the source too."""
        known = set(self.source.ids)
        return sorted(
            n for i, n in zip(self.target.ids, self.target.names, strict=True) if i in known
        )

    def notices(self) -> list[str]:
        notices = []
        for name, domain in self._domains().items():
            if skipped := [f"{file} ({why})" for file, why in domain.skipped.items()]:
                notices.append(f"Unreadable {name} files are skipped: {_some(skipped)}")
        if shared := self.duplicates():
            notices.append(f"{len(shared)} target images are in the source too: {_some(shared)}")
        if len(self.target.ids) < FEW_TARGETS:
            notices.append(
                f"The target has only {len(self.target.ids)} images: scores and exit thresholds "
                f"are unreliable below {FEW_TARGETS}"
            )
        if small := [name for name, count in self.class_counts.items() if count < FEW_PER_CLASS]:
            notices.append(
                f"Classes with fewer than {FEW_PER_CLASS} source images are learnt and scored "
                f"unreliably: {_some(small)}"
            )
        return notices

    def write_manifest(self, path: Path) -> None:
        listed: dict[str, dict[str, object]] = {
            name: {"ids": domain.ids, "names": domain.names, "skipped": domain.skipped}
            for name, domain in self._domains().items()
        }
        listed["source"]["labels"] = self.source.labels
        write_json(path, {"format": FORMAT, **listed})

    def changes_since(self, manifest: Path) -> str:
        found = []
        for name, domain in self._domains().items() if manifest.exists() else ():
            listed = read_versioned(manifest, FORMAT)[name]
            before = dict(zip(listed["names"], listed["ids"], strict=True))
            now = dict(zip(domain.names, domain.ids, strict=True))
            kinds = {
                "added to": now.keys() - before.keys(),
                "removed from": before.keys() - now.keys(),
                "changed in": {file for file in now if before.get(file, now[file]) != now[file]},
            }
            found += [f"{how} the {name}: {_some(sorted(fs))}" for how, fs in kinds.items() if fs]
        return "; ".join(found) or "the source's labels or the images differ"

    def _domains(self) -> dict[str, Domain]:
        return {"source": self.source, "target": self.target}


def _some(items: list[str]) -> str:
    more = f" and {len(items) - SHOWN} more" if items[SHOWN:] else ""
    return ", ".join(items[:SHOWN]) + more
