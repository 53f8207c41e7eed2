"""Budgeted classification (Huang et al., 2018): when an image may leave, found without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from abas.errors import InputError

NEVER = 1e30
SCORED_BUDGETS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
ENOUGH_AGREEMENT = 0.98


def log_odds(logits: Tensor) -> Tensor:
    """The logit of the top class's probability. It orders like confidence, but never saturates."""
    top = logits.topk(2).values
    rest = (logits - top[..., 1:]).clamp(max=0).exp().sum(-1) - 1
    return top[..., 0] - top[..., 1] - rest.log()


@dataclass(frozen=True)
class HeldOut:
    """How the exits did on target images that the early exits never trained on."""

    costs: Sequence[float]
    certainty: np.ndarray
    """The log-odds of each exit on each image, [exits, N]."""
    agrees: np.ndarray
    """Whether its class is the top exit's, [exits, N]."""

    @staticmethod
    def measure(costs: Sequence[float], logits: Tensor) -> "HeldOut":
        """From logits [exits, N, K]."""
        agrees = logits.argmax(2) == logits[-1].argmax(1)
        return HeldOut(costs, log_odds(logits).numpy(), agrees.numpy())

    @staticmethod
    def stored(costs: Sequence[float], tensors: dict[str, Tensor]) -> "HeldOut":
        return HeldOut(
            costs, *(tensors[f"held_out.{key}"].numpy() for key in ("certainty", "agrees"))
        )

    def tensors(self) -> dict[str, Tensor]:
        """The form in which it is stored beside a model's weights."""
        return {
            f"held_out.{key}": torch.tensor(getattr(self, key)) for key in ("certainty", "agrees")
        }

    def thresholds(self, budget: float) -> list[float]:
        """The log-odds above which an image leaves at each exit, to spend `budget` on average."""
        if not self.costs[0] <= budget <= 1:
            least = np.ceil(self.costs[0] * 1000) / 1000
            raise InputError(
                f"the budget must be from {least:g} (the first exit) to 1, not {budget}"
            )
        shares = self._shares(budget)
        thresholds, waiting = [], np.ones(self.certainty.shape[1], bool)
        for index, certainty in enumerate(self.certainty[:-1]):
            leaving = shares[index] / shares[index:].sum()
            if leaving < 1e-3:
                thresholds.append(NEVER)
            elif leaving > 1 - 1e-3 or not waiting.any():
                thresholds.append(-NEVER)
            else:  # this quantile is the one that new images pass at the wanted rate
                quantile = np.quantile(certainty[waiting], 1 - leaving, method="weibull")
                thresholds.append(float(quantile))
            waiting &= certainty <= thresholds[-1]
        return [*thresholds, -NEVER]

    def agreement(self, budget: float) -> float:
        """The share of images that get the top exit's class. 0 if the budget cannot be met."""
        if budget < self.costs[0]:
            return 0.0
        taken = exits_taken(self.certainty, self.thresholds(budget))
        return float(np.take_along_axis(self.agrees, taken[None], 0).mean())

    def score(self) -> float:
        """The mean agreement over the budgets that are worth having."""
        return float(np.mean([self.agreement(budget) for budget in SCORED_BUDGETS]))

    def budgets(self) -> list[float]:
        return [percent / 100 for percent in range(5, 101, 5) if percent / 100 >= self.costs[0]]

    def recommended(self) -> float:
        """The smallest budget from which on the top exit's class is nearly always kept."""
        short = [b for b in self.budgets() if self.agreement(b) < ENOUGH_AGREEMENT]
        return min(b for b in self.budgets() if b > max(short, default=0))

    def _shares(self, budget: float) -> np.ndarray:
        """Exit k takes a share proportional to q^k. Bisection finds the q that costs `budget`."""
        low, high = -15.0, 15.0
        for _ in range(40):
            log_q = (low + high) / 2
            shares = np.exp(log_q * np.arange(len(self.costs)))
            shares /= shares.sum()
            low, high = (log_q, high) if shares @ self.costs < budget else (low, log_q)
        return shares


def exits_taken(certainty: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """For each image, the index of the first exit whose threshold it passes."""
    taken: np.ndarray = (certainty > np.array(thresholds)[:, None]).argmax(0)
    return taken
