"""Adapt an image classifier to a new domain, with no labels from it."""

from abas.api import (
    calibrate,
    check,
    demo,
    evaluate,
    export,
    load,
    predict,
    report,
    resume,
    search,
    status,
    train,
)
from abas.errors import InputError, RunError
from abas.progress import Progress
from abas.runs.summary import Summary
from abas.settings import Settings

__all__ = [
    "InputError",
    "Progress",
    "RunError",
    "Settings",
    "Summary",
    "calibrate",
    "check",
    "demo",
    "evaluate",
    "export",
    "load",
    "predict",
    "report",
    "resume",
    "search",
    "status",
    "train",
]
