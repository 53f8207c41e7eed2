"""BOHB's model: hpbandster's densities of the good and of the bad configurations.

hpbandster fits them. Its own `get_config` draws and rates candidates one number at a time, which
would leave a large pool of workers waiting, so that part works on arrays here.
"""

import logging
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from ConfigSpace import Configuration, ConfigurationSpace
from ConfigSpace.util import deactivate_inactive_hyperparameters
from scipy.special import logsumexp, ndtr, ndtri

CANDIDATES = 48
MAX_RESULTS = 200
"""The model is fitted on at most this many, so that a proposal's cost stops growing."""
MIN_BANDWIDTH = 0.03
WIDENING = 1.5
"""Candidates are drawn around good configurations, at this multiple of the bandwidth."""
BUDGET = 1
"""The one budget that hpbandster is told of: the caller decides which results count."""
FAILED = {"loss": np.inf}
type Result = tuple[float, np.ndarray]
"""A loss, and the configuration as a vector."""


class Density:
    def __init__(self, space: ConfigurationSpace, results: Sequence[Result], seed: int) -> None:
        from hpbandster.optimizers.config_generators.bohb import BOHB  # a second to import

        ranked = sorted(results, key=lambda result: result[0])
        best, rest = ranked[: MAX_RESULTS // 6], ranked[MAX_RESULTS // 6 :]
        stride = -(-len(rest) // (MAX_RESULTS - len(best))) or 1
        # hpbandster wants 2d + 2 results. Counting each twice gives it a model in half the time.
        kept = (best + rest[::stride]) * (2 if len(ranked) < 2 * len(space) + 2 else 1)
        # Reporting a result is what makes it fit, so a failed one follows the real ones.
        kwargs = {"budget": BUDGET, "config": dict(space.get_default_configuration())}
        state = np.random.get_state()  # it fills in inactive values from NumPy's global generator
        np.random.seed(seed)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                model = BOHB(space, min_bandwidth=MIN_BANDWIDTH, logger=logging.getLogger(__name__))
                model.losses[BUDGET], model.configs[BUDGET] = map(list, zip(*kept, strict=True))
                model.new_result(SimpleNamespace(kwargs=kwargs, result=FAILED, exception=None))
        finally:
            np.random.set_state(state)
        self._space, self._choices = space, model.vartypes
        self.good, self.bad = (model.kde_models[BUDGET][key] for key in ("good", "bad"))

    def propose(self, rng: np.random.Generator) -> Configuration:
        """Of some candidates near good configurations, the likeliest to be good rather than bad."""
        centres, width = rng.choice(self.good.data, CANDIDATES), self._bandwidth(self.good)
        spread = WIDENING * width
        low, high = ndtr(-centres / spread), ndtr((1 - centres) / spread)
        numbers = (centres + spread * ndtri(rng.uniform(low, high))).clip(0, 1)
        others = rng.integers(np.maximum(self._choices, 1), size=centres.shape)
        choices = np.where(rng.random(centres.shape) < width, others, centres)
        candidates = np.where(self._choices > 0, choices, numbers)
        odds = self.log_density(self.good, candidates) - self.log_density(self.bad, candidates)
        values = zip(self._space.items(), candidates[odds.argmax()], strict=True)
        config = {name: parameter.to_value(x) for (name, parameter), x in values}
        return deactivate_inactive_hyperparameters(config, self._space)

    def log_density(self, kde: Any, points: np.ndarray) -> np.ndarray:
        """The log of `kde.pdf`, up to a constant."""
        width, discrete = self._bandwidth(kde), self._choices > 0
        gaps = points[:, None] - kde.data
        numbers = -np.square(gaps[..., ~discrete] / width[~discrete]).sum(2) / 2
        moved = np.log(width[discrete] / (self._choices[discrete] - 1) / (1 - width[discrete]))
        density: np.ndarray = logsumexp(numbers + (gaps[..., discrete] != 0) @ moved, 1)
        return density

    def _bandwidth(self, kde: Any) -> np.ndarray:
        """The rule of thumb can make a choice less likely than its rivals. Even is the limit."""
        even = np.where(self._choices > 0, 1 - 1 / self._choices.clip(2), np.inf)
        limited: np.ndarray = even.clip(max=kde.bw)
        return limited
