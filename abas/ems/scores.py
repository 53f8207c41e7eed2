"""Scores: linear regressors over signals, built in or read from JSON. Higher is better."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from abas.errors import InputError, unknown
from abas.files import read_versioned
from abas.records import Signals

FORMAT = 1
WEIGHTS = Path(__file__).with_name("weights")
PAPER_SIGNALS = (
    *("entropy", "diversity", "silhouette"),
    *("calinski_harabasz", "source_accuracy", "consistency"),
)
BASELINES = {
    "source_accuracy": {"source_accuracy": 1.0},
    "entropy": {"entropy": -1.0},
    "infomax": {"diversity": 1.0, "entropy": -1.0},
    "bnm": {"bnm": 1.0},
    "v_measure": {"v_measure": 1.0},
    "snd": {"snd": 1.0},
    "dev": {"dev": -1.0},
}


@dataclass(frozen=True)
class Score:
    weights: dict[str, float]
    intercept: float = 0.0
    margin: float = 0.0
    """By how much an adapted model must beat source only to win."""
    vote: bool = False
    """Make the final pick by agreement with the whole pool of trials (EnsV)."""
    guide: dict[str, Any] = field(default_factory=dict)
    """The guide's constants, if not the built-in ones."""
    fitted_on: dict[str, Any] = field(default_factory=dict)

    def __call__(self, signals: Signals) -> float:
        return self.intercept + sum(w * signals[name] for name, w in self.weights.items())

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def names() -> list[str]:
    return [*sorted(file.stem for file in WEIGHTS.glob("*.json")), *BASELINES, "ensv"]


def load(name: str) -> Score:
    if name in BASELINES:
        return Score(BASELINES[name])
    if name == "ensv":
        return replace(load("ems"), margin=0, vote=True)
    path = WEIGHTS / f"{name}.json" if name in names() else Path(name)
    if not path.is_file():
        raise unknown("score", name, names())
    fields = read_versioned(path, FORMAT)
    del fields["format"]
    try:
        score = Score(**fields)
        usable = all(map(math.isfinite, [*score.weights.values(), score.intercept, score.margin]))
    except (TypeError, AttributeError):
        usable = False
    if not usable:
        example = json.dumps({"format": FORMAT, "weights": {"entropy": -1}})
        raise InputError(f"{path} is no score: expected something like {example}")
    return score
