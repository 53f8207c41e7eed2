"""Accuracy on labelled images: per exit, per class and per budget."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from abas.data.listing import list_labelled
from abas.deploy.predict import Predictor
from abas.errors import InputError
from abas.models.thresholds import exits_taken


def evaluate(predictor: Predictor, labelled: Path) -> dict[str, Any]:
    """Classes are matched by name. Images of unknown classes are counted, and left out."""
    model = predictor.model
    index = {name: i for i, name in enumerate(model.classes)}
    entries, names = list_labelled(labelled)
    labels = {
        entry: index[name] for entry, name in zip(entries, names, strict=True) if name in index
    }
    if not labels:
        raise InputError(
            f"no class in {labelled} is one of the model's ({', '.join(model.classes[:5])}...)"
        )
    read, answers = zip(*predictor.each(list(labels), predictor.every_exit), strict=True)
    predicted, certainty = (np.stack(column, 1) for column in zip(*answers, strict=True))
    truth = np.array([labels[entry] for entry in read])
    right, costs = predicted == truth, np.array(model.costs)

    def within(budget: float) -> dict[str, float]:
        taken = exits_taken(certainty, model.thresholds(budget=budget))
        accuracy = np.take_along_axis(right, taken[None], 0).mean()
        return {
            "budget": budget,
            "compute": float(costs[taken].mean()),
            "accuracy": float(accuracy),
        }

    return {
        "accuracy": float(right[-1].mean()),
        "images": len(truth),
        "exits": [
            {"exit": k + 1, "compute": cost, "accuracy": float(right[k].mean())}
            for k, cost in enumerate(model.costs)
        ],
        "classes": {
            model.classes[c]: {"images": int(n), "accuracy": float(right[-1, truth == c].mean())}
            for c, n in zip(*np.unique(truth, return_counts=True), strict=True)
        },
        "budgets": [within(budget) for budget in model.held_out.budgets()],
        "unknown_classes": dict(Counter(name for name in names if name not in index)),
    }
