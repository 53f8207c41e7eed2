"""Proposals, as a function of the seed and the results so far."""

from collections import defaultdict
from itertools import islice

import numpy as np

from abas.searching.density import Density, Result
from abas.searching.space import Space, Values

RANDOM_SHARE = 0.2
REFIT_SHARE = 1 / 16
"""The model is fitted again when the results have grown by about this share."""
type Key = tuple[int, int]
"""A budget, and the number of a configuration."""


class Sampler:
    def __init__(self, space: Space, seed: int, model: bool = True) -> None:
        self.space, self._seed, self._model = space, seed, model
        self._varying = space.varying()
        self._results: dict[int, dict[int, Result]] = defaultdict(dict)
        self._fitted: tuple[list[Key], Density] | None = None

    @property
    def varies(self) -> bool:
        return len(self._varying) > 0

    def observe(self, number: int, config: Values, budget: int, score: float | None) -> None:
        vector = np.full(len(self._varying), np.nan)
        for index, (name, parameter) in enumerate(self._varying.items()):
            if name in config and parameter.legal_value(config[name]):
                vector[index] = parameter.to_vector(config[name])
        self._results[budget][number] = (np.inf if score is None else -score), vector

    def propose(self, number: int) -> tuple[Values, str]:
        """Configuration `number`, and where it came from."""
        if number < len(self.space.start):
            return self.space.start[number], "start"
        if not self.varies:
            return self.space.complete({}), "start"
        rng = np.random.default_rng([self._seed, number])
        seed, known = int(rng.integers(2**31)), self._evidence() if self._model else []
        if len(known) < len(self._varying) + 2 or rng.random() < RANDOM_SHARE:
            self._varying.seed(seed)
            return self.space.complete(dict(self._varying.sample_configuration())), "random"
        if not (self._fitted and self._fitted[0] == known):
            results = [self._results[budget][tried] for budget, tried in known]
            self._fitted = known, Density(self._varying, results, self._seed)
        return self.space.complete(dict(self._fitted[1].propose(rng))), "model"

    def _evidence(self) -> list[Key]:
        """The largest budget with enough results. Until there is one, each trial's latest."""
        budgets = sorted(self._results)
        enough = [b for b in budgets if len(self._results[b]) >= 2 * len(self._varying) + 2]
        latest = {n: budget for budget in enough[-1:] or budgets for n in self._results[budget]}
        step = 2 ** int(len(latest) * REFIT_SHARE / 2).bit_length()
        return [(budget, n) for n, budget in islice(latest.items(), len(latest) // step * step)]
