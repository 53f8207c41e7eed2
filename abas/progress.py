"""How long work tells its caller how it is going. This base says nothing."""


class Progress:
    def say(self, line: str) -> None:
        """Something that the user should know."""

    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        """`done` of `total` is done. A new `stage` ends the one before."""
