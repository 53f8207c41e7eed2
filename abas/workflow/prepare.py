"""From decoded images to a task that any worker can train on."""

import math
import time
from dataclasses import dataclass, field
from functools import cache as memoised
from functools import partial
from itertools import batched

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from abas import hardware
from abas.adaptation.assumptions import Assumptions
from abas.adaptation.guide import Domains, Guide
from abas.cluster.local import LocalPool
from abas.data.augment import Views
from abas.data.domains import Advance, Domain, Source
from abas.data.packs import PACK_ROWS, Column, Shelf, Table
from abas.ems.snapshots import LIKELIEST
from abas.errors import RunError
from abas.models.backbone import Layout
from abas.records import Order, Pool
from abas.settings import Settings
from abas.training import frozen
from abas.training.frozen import AUGMENTED, PLAIN, Recipe
from abas.training.task import Task

GUIDED = 4096
"""The guide is made from this many images of each domain. The rest follow their neighbours."""
CPU = torch.device("cpu")


class OutOfTimeError(Exception):
    """The time limit ended before the features were ready."""


def views_needed(settings: Settings, pretrained: bool) -> tuple[int, ...]:
    """The target's cached views. When all of the backbone trains, only the guide needs any."""
    if settings.finetune != "all":
        return PLAIN, *AUGMENTED
    return (PLAIN,) if pretrained else ()


def recipe(settings: Settings, layout: Layout, weights: str, view: int) -> Recipe:
    keep = layout.last_stage if settings.finetune == "last" else 0
    views = Views(settings.image_size, settings.augment)
    return Recipe(
        settings.backbone, weights, settings.pooling, views, view, keep, settings.precision
    )


@dataclass(frozen=True)
class Preparation:
    """By default, all of the work is done in this process."""

    source: Source
    target: Domain
    layout: Layout
    pool: Pool = field(default_factory=LocalPool)
    on_gpu: bool = field(default_factory=hardware.on_gpu)
    advance: Advance = lambda done, total: None
    deadline: float = math.inf

    def task(
        self, settings: Settings, weights: str, pretrained: bool, assumptions: Assumptions
    ) -> Task:
        tables = self.features(settings, weights, pretrained)
        pixels = {"source": self.source.pixels.table(self.source.ids)}
        pixels["target"] = self.target.pixels.table(self.target.ids)
        fixed = FixedFeatures(tables if pretrained else pixels)
        guided = self._guide(fixed, pretrained, assumptions, settings.shares)
        tables = pixels if settings.finetune == "all" else tables
        classes, labels = len(self.source.classes), self.source.labels
        return Task(settings, classes, self.layout, weights, pretrained, tables, labels, guided)

    def features(self, settings: Settings, weights: str, pretrained: bool) -> dict[str, Table]:
        """Have the workers compute the features that the cache lacks."""
        views = views_needed(settings, pretrained)
        wanted: dict[str, tuple[Domain, int]] = {f"source{v}": (self.source, v) for v in views[:1]}
        wanted |= {f"target{view}": (self.target, view) for view in views}
        shelves, orders = {}, []
        for view in views:
            made = recipe(settings, self.layout, weights, view)
            domains = [domain for domain, seen in wanted.values() if seen == view]
            shelf = Shelf(made.shelf(self.on_gpu), (i for domain in domains for i in domain.ids))
            shelves[f"view{view}"], missing = shelf, set(shelf.missing())
            for domain in domains:  # an image that is in both goes through once
                own = sorted(missing.intersection(domain.ids))
                missing.difference_update(own)
                for ids in batched(own, PACK_ROWS):
                    pixels = domain.pixels.table(ids)
                    work = partial(frozen.compute, made, list(ids), pixels)
                    orders.append(Order(f"view{view} {ids[0]}", work, [weights, *pixels.packs]))
        total, done = len(orders), 0
        while done < total:
            self.advance(done, total)
            if time.monotonic() > self.deadline:
                raise OutOfTimeError
            while orders and self.pool.free():
                self.pool.submit(orders.pop())
            for delivery in self.pool.wait(0.25):
                if filled := shelves.get(delivery.key.split()[0]):
                    if delivery.error:
                        raise RunError(f"the backbone could not run: {delivery.error}")
                    filled.add(delivery.value)
                    done += 1
        return {name: shelves[f"view{view}"].table(of.ids) for name, (of, view) in wanted.items()}

    def _guide(
        self, fixed: "FixedFeatures", pretrained: bool, assumptions: Assumptions, shares: str
    ) -> dict[str, Tensor]:
        labels, classes = np.array(self.source.labels), len(self.source.classes)
        top = self.layout.top
        high, low = (f"tap{top}", f"tap{3 * top // 4}") if pretrained else ("pixels", "pixels")
        each = max(GUIDED // classes, 16)
        rows = np.concatenate([np.flatnonzero(labels == c)[:each] for c in range(classes)])
        first, *others = map(np.array, batched(range(len(self.target.ids)), GUIDED))
        known, texture = fixed.of("target", high, first), fixed.of("target", low, first)
        source = fixed.of("source", high, rows)
        domains = Domains(source, torch.from_numpy(labels[rows]), known, texture)
        made = Guide(domains, assumptions, shares)
        neighbours = [domains.nearest(fixed.of("target", high, part)) for part in others]

        def extended(p: Tensor) -> list[Tensor]:
            around = (F.embedding_bag(near, p, mode="mean") for near in neighbours)
            tops = [part.topk(min(LIKELIEST, classes)) for part in (p, *around)]
            return [torch.cat(column) for column in zip(*tops, strict=True)]

        beliefs, likeliest = extended(made.beliefs)
        return made.reading.cautious.alignment() | {
            "classes": likeliest,
            "beliefs": beliefs,
            "label": likeliest[:, 0].clone(),
            "confidence": beliefs[:, 0].clone(),
            "neighbours": torch.cat([domains.graphs[0].neighbours, *neighbours]),
            "affinity": torch.cat(
                [made.reading.affinity, *(torch.ones(near.shape) for near in neighbours)]
            ),
        }


class FixedFeatures:
    """Features that no trial changes. With no pretrained backbone, thumbnails stand in for them."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self._tables = tables
        self._column = memoised(lambda table, key: Column(tables[table], key, CPU))

    def of(self, domain: str, key: str, rows: np.ndarray) -> Tensor:
        """The mean over the cached views, in which the plain one counts twice."""
        if key == "pixels":
            parts = np.array_split(rows, len(rows) // PACK_ROWS + 1)
            images = (self._column(domain, key)[part].permute(0, 3, 1, 2) / 255 for part in parts)
            return torch.cat([F.adaptive_avg_pool2d(x, 16).flatten(1) for x in images])
        names = [f"{domain}{view}" for view in (PLAIN, PLAIN, *AUGMENTED)]
        views = [self._column(name, key)[rows].float() for name in names if name in self._tables]
        return torch.stack(views).mean(0)
