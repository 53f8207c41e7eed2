"""Compare the label-free scores on the corpus. Whatever is fitted has not seen the data set.

With --ship, write the built-in weights and portfolio, which are fitted on Office-31 and PACS.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from scipy.stats import spearmanr

from abas.ems import scores
from abas.ems.scores import PAPER_SIGNALS, Score
from abas.ems.snapshots import Vote
from abas.files import write_json
from abas.oracle.calibrate import fit
from abas.oracle.labels import Graded, graded
from abas.runs.folder import Run
from abas.searching.space import BUILT_IN
from benchmarks.corpus import GROUPS, score_with, space_with
from benchmarks.tasks import Bench, Case, arguments, show, standard

GUIDED = (*PAPER_SIGNALS, "guide_belief", "aligned_agreement", "nearest_agreement")
UNGUIDED = (*(n for n in PAPER_SIGNALS if n != "diversity"), "neighbour_agreement", "v_measure")
FITTED = {"ems": GUIDED, "ems_finetune": UNGUIDED, "ems_six": PAPER_SIGNALS}
GUIDED_SHARE = 0.25
"""Of `ems` in `ems_finetune`. A fine-tuned trial can be more right than the guide, but without any
of it, merging classes would pass for agreement between neighbours."""
PORTFOLIO = 4
CEILING = "true accuracy, give or take 0.3 points"
type Picker = Callable[[Case, list[Graded]], tuple[np.ndarray, float]]
"""Gives each snapshot's score, and source only's margin."""


@cache
def corpus(bench: Bench, case: Case) -> list[Graded]:
    return graded(Run(bench.out / "corpus" / str(case)), bench.domain(case.dataset, case.target))


@cache
def fitted(bench: Bench, name: str, without: str = "") -> Score:
    known = [case for case in standard() if case.dataset != without]
    groups = [corpus(bench, case) for case in known]
    origin = {"data": sorted({case.dataset for case in known}), "backbone": "DINOv2-S, frozen"}
    origin |= {"cases": len(groups), "snapshots": sum(map(len, groups))}
    score = fit(groups, FITTED[name])
    if name == "ems_finetune":
        score = blend(score, fitted(bench, "ems", without), GUIDED_SHARE)
    return replace(score, fitted_on=origin | {"command": "benchmarks.selection"})


def blend(first: Score, second: Score, share: float) -> Score:
    def between(a: float, b: float) -> float:
        return round(a + share * (b - a), 6)

    names = first.weights | second.weights
    weights = {n: between(first.weights.get(n, 0), second.weights.get(n, 0)) for n in names}
    return replace(first, weights=weights, intercept=between(first.intercept, second.intercept))


@cache
def portfolio(bench: Bench, without: str = "") -> list[dict[str, Any]]:
    """Greedily, the configurations among which the score's pick is accurate and scores highly."""
    groups = [corpus(bench, case) for case in standard() if case.dataset != without]
    configs = {
        row.trial.job.id: row.trial.job.config for g in groups for row in g if row.trial.job.id
    }
    score = fitted(bench, "ems", without)
    scored = [[(score(r.snapshot.signals), r.accuracy, r.trial.job.id) for r in g] for g in groups]

    def worth(ids: list[int]) -> float:
        picks = [max((row for row in rows if row[2] in ids), default=(0, 0)) for rows in scored]
        return np.mean([pick[0] + pick[1] for pick in picks])

    chosen: list[int] = []
    for _ in range(PORTFOLIO):
        chosen.append(max(configs.keys() - set(chosen), key=lambda i: worth([*chosen, i])))
    return [
        {k: float(f"{v:.2g}") if isinstance(v, float) else v for k, v in configs[i].items()}
        for i in chosen
    ]


def held_out_settings(bench: Bench, case: Case) -> dict[str, Any]:
    """The defaults, with weights, portfolio and guide constants from the other data sets."""
    weights = score_with(bench, case, "ems", fitted(bench, "ems", case.dataset))
    start = portfolio(bench, case.dataset)
    return {"score": weights, "space": space_with(bench, case, f"without-{case.dataset}", start)}


def picker(bench: Bench, name: str) -> Picker:
    def pick(case: Case, rows: list[Graded]) -> tuple[np.ndarray, float]:
        if name == CEILING:
            noise = np.random.default_rng(0).normal(0, 0.003, len(rows))
            return noise + [row.accuracy for row in rows], 0
        score = fitted(bench, name, case.dataset) if name in FITTED else scores.load(name)
        if not score.vote:
            return np.array([score(row.snapshot.signals) for row in rows]), score.margin
        ballots = [row.snapshot for row in rows]
        vote = Vote(len(ballots[0].classes), 1 + max(int(b.classes.max()) for b in ballots))
        for ballot in ballots:
            vote.add(ballot)
        return np.array(vote.agreements(ballots)), 0

    return pick


def judged(rows: list[Graded], values: np.ndarray, margin: float) -> dict[str, float]:
    accuracy = np.array([100 * row.accuracy for row in rows])
    baseline = np.array([row.trial.job.origin == "source-only" for row in rows])
    picked = accuracy[(values + margin * baseline).argmax()]
    gain = picked - accuracy[baseline][values[baseline].argmax()]
    correlation = spearmanr(values, accuracy)[0] if values.std() and accuracy.std() else 0
    return {
        "regret": accuracy.max() - picked,
        "gain": gain,
        "spearman": correlation,
    }


def compare(bench: Bench, title: str, cases: list[Case]) -> None:
    table = []
    others = [name for name in scores.names() if name not in (*FITTED, "published_office31")]
    for name in [*FITTED, *others, CEILING]:
        results = [
            judged(corpus(bench, c), *picker(bench, name)(c, corpus(bench, c))) for c in cases
        ]
        regret, gain, spearman = np.array([[*result.values()] for result in results]).T
        table.append((name, regret.mean(), gain.min(), spearman.mean()))
    show(
        table,
        f"{title} ({len(cases)} cases)",
        "mean regret",
        "worst against source only",
        "Spearman",
    )


def budgets(bench: Bench) -> None:
    """Whether few steps rank the configurations as all of them do."""
    found: dict[int, list[float]] = {}
    for case in standard():
        score, by_step = fitted(bench, "ems", case.dataset), {}
        for row in corpus(bench, case):
            by_step.setdefault(row.snapshot.step, {})[row.trial.job.id] = score(
                row.snapshot.signals
            )
        last = by_step[max(by_step)]
        for step, early in by_step.items():
            shared = sorted(early.keys() & last.keys() - {0})
            pair = np.array([[early[i], last[i]] for i in shared]).T
            if np.ptp(pair, axis=1).all():
                found.setdefault(step, []).append(spearmanr(*pair)[0])
    show(
        [(step, np.mean(values)) for step, values in sorted(found.items())],
        "steps",
        "Spearman with the last step's score",
    )


def ship(bench: Bench) -> None:
    for name in FITTED:
        write_json(scores.WEIGHTS / f"{name}.json", fitted(bench, name).to_json())
    yaml, file = YAML(), BUILT_IN / "default.yaml"
    document = yaml.load(file)
    document["start"] = portfolio(bench)
    yaml.indent(sequence=4, offset=2)
    yaml.width = 200
    yaml.dump(document, file)


def main() -> None:
    bench, options = arguments(__doc__, ship={"action": "store_true"})
    if options.ship:
        ship(bench)
    for title, group in GROUPS.items():
        compare(bench, title, group)
    budgets(bench)


if __name__ == "__main__":
    main()
