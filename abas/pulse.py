"""A counter that work in this process raises, so that a hung trial differs from a slow one."""

_beats = 0


def beat() -> None:
    global _beats
    _beats += 1


def count() -> int:
    return _beats
