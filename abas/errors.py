"""The two ways in which abas gives up."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The command line exits with status 2."""


class RunError(RuntimeError):
    """The input was fine but the work failed. The command line exits with status 1."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a misspelt name that suggests the right one."""
    names = list(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} '{name}': {hint}")
