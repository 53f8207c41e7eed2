"""The model of one trial, and the loss that every method and every `--finetune` goes through."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abas import cache, hardware
from abas.adaptation import BRANCHES
from abas.adaptation.branch import Branch, Output
from abas.adaptation.distill import trans_distill
from abas.adaptation.mcc import class_confusion
from abas.config import Config
from abas.models import catalogue
from abas.models.exits import Exits
from abas.training.feed import Batch, Inputs
from abas.training.task import Task


class Learner(nn.Module):
    def __init__(self, task: Task, config: Config, exits: int, teaching: bool) -> None:
        """With `teaching`, the top exit is a fixed teacher and only the early exits train."""
        super().__init__()
        self.task, self.config, self.teaching = task, config, teaching
        self.dtype = hardware.dtype(task.settings.precision)
        self.backbone = None
        if task.start <= task.layout.top:
            self.backbone = catalogue.restore(
                task.settings.backbone,
                task.views.size,
                cache.path(task.weights),
                task.settings.pooling,
            )
            for block in range(task.start):  # these are in the cache already
                self.backbone.blocks[block] = self.backbone.taps[block] = nn.Identity()
            self.backbone.tune(hardware.device(), self.dtype)
        torch.manual_seed(task.settings.seed)
        self.exits = Exits(task.layout, config, exits, task.classes)
        early_branches = len(self.exits.early) if config.every_exit else 0
        widths = [config.bottleneck] + [config.exit_width] * early_branches
        self.branches = nn.ModuleList(
            BRANCHES[config.method](config, width, task.classes)
            for width in widths
            if config.method != "none" and not teaching
        )
        self.exits.top.requires_grad_(not teaching)
        self.to(hardware.device()).train()

    def train(self, mode: bool = True) -> "Learner":
        super().train(mode)
        self.exits.top.train(mode and not self.teaching)
        return self

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.eval()
        with torch.no_grad():
            yield
        self.train()

    def rates(self) -> list[tuple[nn.Module, float]]:
        """Each part with its initial learning rate."""
        config = self.config
        rates: list[tuple[nn.Module, float]] = [
            (self.exits.top, config.lr),
            (self.branches, config.lr),
        ]
        rates.append((self.exits.early, config.exit_lr))
        if self.backbone:
            share = config.backbone_rate if self.task.pretrained else 1
            rates.append((self.backbone, config.lr * share))
        return rates

    def autocast(self) -> torch.autocast:
        return torch.autocast(hardware.device().type, torch.bfloat16, self.dtype == torch.bfloat16)

    def forward(self, inputs: Inputs, sources: int, top_only: bool = False) -> list[Output]:
        """The output of each exit, for images of which the first `sources` are from the source."""
        features, heads = inputs.taps, self.exits.heads
        with self.autocast():
            if self.backbone:
                live = self.exits.places[-1:] if top_only else self.exits.places[len(features) :]
                features = features + self.backbone(inputs.hidden, live, self.task.start)
            if top_only:
                features, heads = features[-1:], heads[-1:]
            return [Output(*head(x, sources)) for head, x in zip(heads, features, strict=True)]

    def loss(self, batch: Batch, strength: float) -> Tensor:
        config, size = self.config, len(batch.labels)
        outputs = self(batch.inputs, size)
        source = [output.rows(slice(size)) for output in outputs]
        target = [output.rows(slice(size, 2 * size)) for output in outputs]
        loss = torch.stack([F.cross_entropy(s.logits, batch.labels) for s in source]).sum()
        with self.autocast():
            for branch, s, t in zip(self.branches, source[::-1], target[::-1], strict=False):
                assert isinstance(branch, Branch)
                loss = loss + branch.loss(s, batch.labels, t, strength)
        if not self.teaching:
            loss = loss + self._added_terms(outputs[-1].logits[size:], batch.rows, strength)
        if len(outputs) > 1 and config.mu:
            loss = loss + config.mu * self._distillation(target, batch.again)
        return loss

    def _added_terms(self, logits: Tensor, rows: np.ndarray, strength: float) -> Tensor | float:
        config, guide = self.config, self.task.guide
        target, neighbours = logits[: len(rows)], logits[len(rows) :]
        loss: Tensor | float = 0.0
        if config.mcc:
            loss += config.mcc * class_confusion(target)
        if config.self_training:
            label, trust = (guide[key][rows].to(logits.device) for key in ("label", "confidence"))
            errors = F.cross_entropy(target, label, reduction="none")
            loss += config.self_training * (trust * errors).mean()
        if config.neighbours:
            agreement = (target.softmax(1) * neighbours.softmax(1)).sum(1).mean()
            loss += config.neighbours * strength * (1 - agreement)
        return loss

    def _distillation(self, target: list[Output], again: Inputs | None) -> Tensor:
        *students, teacher = (output.logits for output in target)
        second = teacher
        if again:
            with self.evaluating():
                second = self(again, 0, top_only=True)[0].logits
        config = self.config
        return trans_distill(
            torch.stack(students), teacher, second, config.temperature, config.alpha
        )
