"""The guide's constants. `python -m benchmarks.guide --ship` tunes the built-in ones."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from abas.errors import InputError
from abas.schema import Checked, option

BUILT_IN = Path(__file__).with_name("assumptions.json")
BLEND = 0.14
"""The range of evenness over which one assumption gives way to the other."""


@dataclass(frozen=True)
class Assumption(Checked):
    """How the guide refines its labels. The bounds are those of the tuning."""

    balance: float = option(
        0.0, "Above 0 evens the shares; below 0 lets classes die out.", -0.5, 1.2
    )
    recentre: float = option(1.0, "Share of the remaining gap to remove in each round.", 0, 1)
    anchor: float = option(0.5, "Weight of the source classifier's opinion.", 0, 1.5)
    memory: float = option(0.2, "Share of step 2's beliefs that is kept.", 0, 0.5)
    target_weight: float = option(1.0, "Weight of the target against the source.", 0.1, 5)
    shrinkage: float = option(0.5, "Regularisation of the discriminant.", 0.05, 4)
    sharpness: float = option(12.0, "Inverse temperature of its softmax.", 5, 30)
    nuisance: float = option(0.0, "How much to ignore what sets close neighbours apart.", 0, 6)
    own: float = option(0.3, "Weight of an image's belief against its neighbours'.", 0.05, 3)
    resistance: float = option(0.5, "How much more a confident belief weighs.", 0, 1.5)
    lonely: float = option(0.3, "Share of the images that have no close neighbour.", 0, 0.6)
    reach: float = option(0.1, "How slowly more distant neighbours fade.", 0.03, 0.3)
    one_sided: float = option(0.03, "Weight of a neighbour that is not mutual.", 0.003, 0.3)

    def smoothing(self, share: float) -> "Assumption":
        """With an image's own belief counting only `share` as much, within its bounds."""
        return replace(self, own=max(self.own * share, self.spec("own").metadata["range"][0]))


@dataclass(frozen=True)
class Blend(Checked):
    """How the guide combines its opinions."""

    even_from: float = option(0.8, "The evenness below which a target is wholly uneven.", 0, 1)
    second_opinion: float = option(0.0, "The share of the kernel classifier.", 0, 1)
    rival: float = option(
        0.0, "Discount on the fit of a rival that removes the gap; 0 for no rivals.", 0, 1
    )

    def even_share(self, evenness: float) -> float:
        return min(max((evenness - self.even_from) / BLEND, 0), 1)


@dataclass(frozen=True)
class Assumptions:
    even: Assumption
    uneven: Assumption
    blend: Blend

    @staticmethod
    def of(fields: dict[str, Any]) -> "Assumptions":
        """The built-in ones if `fields` is empty."""
        try:
            rest = {**(fields or json.loads(BUILT_IN.read_text()))}
            even, uneven = Assumption.of(rest.pop("even")), Assumption.of(rest.pop("uneven"))
        except (KeyError, TypeError):
            raise InputError(
                "the score's `guide` needs the constants `even` and `uneven`"
            ) from None
        return Assumptions(even, uneven, Blend.of(rest))

    def to_json(self) -> dict[str, Any]:
        return {"even": asdict(self.even), "uneven": asdict(self.uneven), **asdict(self.blend)}
