"""The hyperparameters of one trial. A search space may vary any of them."""

from dataclasses import dataclass

from abas.schema import Checked, option

METHODS = ("dann", "alda", "cdan", "mdd", "none")
ADDED_TERMS = ("mcc", "self_training", "neighbours", "centre", "reweight")
"""What adapts a model besides its branch. With these at 0 and no branch, it is source only."""
EXIT_KEYS = ("mu", "temperature", "alpha", "first_exit", "last_exit", "exit_width", "exit_lr")
"""What concerns the early exits alone."""


@dataclass(frozen=True)
class Config(Checked):
    method: str = option("dann", "The adaptation branch.", choices=METHODS)
    depth: int = option(3, "Linear layers in the branch, the output included.", 1, 16)
    width: int = option(256, "Width of the branch.", 1, 8192)
    dropout: float = option(0.2, "Dropout in the branch.", 0, 1)
    norm: str = option("none", "Normalisation in the branch.", choices=("none", "batch", "layer"))
    entropy_conditioning: bool = option(True, "CDAN weights samples by their certainty.")
    weight: float = option(1.0, "Weight of the branch's loss.", 0, 1000)
    every_exit: bool = option(False, "Give every exit a branch (REDA's equation 1).")

    mcc: float = option(0.0, "Weight of minimum class confusion.", 0, 1000)
    self_training: float = option(0.0, "Weight of the loss against the guide's labels.", 0, 1000)
    neighbours: float = option(0.0, "Weight of agreement between target neighbours.", 0, 1000)
    centre: float = option(0.0, "Share of the gap between the domains' means to remove.", 0, 1)
    reweight: float = option(0.0, "How far source sampling follows the target's shares.", 0, 1)

    bottleneck: int = option(256, "Width of the top exit's bottleneck.", 2, 8192)
    head: str = option(
        "relu",
        "The bottleneck: Linear alone, with BatchNorm around it, or with a ReLU as well.",
        choices=("plain", "linear", "relu"),
    )
    feature_dropout: float = option(0.0, "Dropout on the backbone's features.", 0, 0.95)
    lr: float = option(0.03, "Learning rate of the new layers.", 0, 1e30)
    backbone_rate: float = option(0.1, "A pretrained backbone's rate, as a share of lr.", 0, 10)
    weight_decay: float = option(1e-3, "Weight decay.", 0, 1)

    mu: float = option(10.0, "Weight of TransDistill.", 0, 1e4)
    temperature: float = option(2.5, "Temperature of TransDistill.", 0.05, 100)
    alpha: float = option(0.5, "Weight of an image whose two views disagree.", 0, 1)
    first_exit: float = option(0.2, "Share of the backbone's compute before exit 1.", 0, 1)
    last_exit: float = option(0.8, "The same for the last early exit.", 0, 1)
    exit_width: int = option(256, "Width of the early exits' bottlenecks.", 2, 8192)
    exit_lr: float = option(0.03, "Learning rate of the early exits.", 0, 1e30)

    @property
    def source_only(self) -> bool:
        return self.method == "none" and not any(getattr(self, term) for term in ADDED_TERMS)

    def describe(self) -> str:
        if self.source_only:
            return "source only"
        branch = f"{self.method.upper()} {self.depth} x {self.width}, weight {self.weight:.2g}"
        added = [f"{t} {getattr(self, t):.2g}" for t in ADDED_TERMS if getattr(self, t)]
        return ", ".join(["no branch" if self.method == "none" else branch, *added])
