"""The training step: Nesterov SGD under the schedules of the papers."""

import math
import time

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from abas import hardware, pulse
from abas.models.catalogue import under, weights_of
from abas.training.feed import Feed
from abas.training.learner import Learner

MOMENTUM = 0.9


def decay(progress: float) -> float:
    return float((1 + 10 * progress) ** -0.75)


def reversal_strength(progress: float) -> float:
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Loop:
    def __init__(self, learner: Learner, feed: Feed) -> None:
        self.learner, self.feed, self.step = learner, feed, 0
        self._groups = [(list(part.parameters()), rate) for part, rate in learner.rates()]
        self._velocity = {p: torch.zeros_like(p) for group, _ in self._groups for p in group}
        new = (learner.exits if learner.task.pretrained else learner).modules()
        self._new_norms = [m for m in new if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
        self._generator = (
            torch.cuda.default_generators[torch.cuda.current_device()]
            if hardware.on_gpu()
            else torch.default_generator
        )

    def train_to(self, step: int, deadline: float = math.inf) -> None:
        settings = self.learner.task.settings
        while self.step < step and time.monotonic() < deadline:
            progress = self.step / settings.horizon
            self._generator.manual_seed(settings.seed << 32 | self.step)
            for norm in self._new_norms:  # a plain average at first, which forgets the 0 and 1
                norm.momentum = max(1 / (self.step + 1), 0.1)
            self.learner.loss(self.feed.batch(self.step), reversal_strength(progress)).backward()
            self._update(decay(progress))
            self.step += 1
            pulse.beat()

    @torch.no_grad()
    def _update(self, factor: float) -> None:
        # The functional form spares each worker the seconds that `Optimizer` spends on imports.
        for group, rate in self._groups:
            used = [p for p in group if p.grad is not None]
            sgd(
                list(used),
                [p.grad for p in used if p.grad is not None],
                [self._velocity[p] for p in used],
                fused=True,
                weight_decay=self.learner.config.weight_decay,
                momentum=MOMENTUM,
                lr=rate * factor,
                dampening=0,
                nesterov=True,
                maximize=False,
            )
            for p in used:
                p.grad = None

    def state(self) -> dict[str, Tensor]:
        state = {f"learner.{key}": value for key, value in weights_of(self.learner).items()}
        for index, velocity in enumerate(self._velocity.values()):
            state[f"velocity.{index}"] = velocity.cpu().contiguous()
        return state | {"step": torch.tensor(self.step)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.learner.load_state_dict(under("learner.", state))
        for index, velocity in enumerate(self._velocity.values()):
            velocity.copy_(state[f"velocity.{index}"])
        self.step = int(state["step"])
