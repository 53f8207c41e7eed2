"""Proposals from hpbandster's density model, as a function of the seed and the results so far."""

import logging
import warnings
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np
from ConfigSpace import Configuration

from abas.searching.space import Space, Values

MAX_RESULTS = 200
"""The model is fitted on at most this many, so that a proposal's cost stops growing."""
RANDOM_SHARE = 0.2
BUDGET = 1
"""The one budget that hpbandster is told of: which results count is decided here."""
Result = tuple[float, np.ndarray]
"""A loss, and the configuration as a vector."""
LOGGER = logging.getLogger("abas.hpbandster")
LOGGER.disabled = True


class Sampler:
    def __init__(self, space: Space, seed: int, model: bool = True) -> None:
        self.space, self._seed, self._model = space, seed, model
        self._varying = space.varying()
        self._results: dict[int, dict[int, Result]] = defaultdict(dict)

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
        self._varying.seed(int(rng.integers(2**31)))
        results = self._evidence() if self._model else {}
        if len(results) < len(self._varying) + 2 or rng.random() < RANDOM_SHARE:
            return self.space.complete(dict(self._varying.sample_configuration())), "random"
        state = np.random.get_state()  # hpbandster draws from NumPy's global generator
        np.random.seed(rng.integers(2**31))
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                config, info = self._fitted(results).get_config(BUDGET)
        finally:
            np.random.set_state(state)
        return self.space.complete(config), "model" if info["model_based_pick"] else "fallback"

    def _evidence(self) -> dict[int, Result]:
        """The largest budget with enough results. Until there is one, each trial's latest."""
        ascending = [self._results[budget] for budget in sorted(self._results)]
        enough = [results for results in ascending if len(results) >= 2 * len(self._varying) + 2]
        return enough[-1] if enough else {k: v for results in ascending for k, v in results.items()}

    def _fitted(self, results: dict[int, Result]) -> Any:
        from hpbandster.optimizers.config_generators.bohb import BOHB  # a second to import

        ranked = sorted(results.items(), key=lambda item: (item[1][0], item[0]))
        best, rest = ranked[: MAX_RESULTS // 6], ranked[MAX_RESULTS // 6 :]
        stride = -(-len(rest) // (MAX_RESULTS - len(best))) or 1
        # hpbandster wants 2d + 2 results. Counting each twice gives it a model in half the time.
        kept = (best + rest[::stride]) * (2 if len(ranked) < 2 * len(self._varying) + 2 else 1)
        losses, vectors = zip(*(result for _, result in kept), strict=True)
        model = BOHB(
            self._varying, num_samples=32, random_fraction=0, min_bandwidth=0.03, logger=LOGGER
        )
        # Reporting a result is what makes hpbandster fit, so a failed one follows the real ones.
        model.configs[BUDGET], model.losses[BUDGET] = list(vectors), list(losses)
        filler: Configuration = self._varying.sample_configuration()
        kwargs = {"budget": BUDGET, "config": dict(filler)}
        model.new_result(SimpleNamespace(kwargs=kwargs, result=None, exception=None))
        return model
