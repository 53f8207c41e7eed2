"""Dataclasses whose fields carry their own help and bounds, checked when an instance is made."""

import math
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, field, fields
from numbers import Real
from typing import Any, Self, get_args

from abas.errors import InputError, unknown


def option(
    default: Any,
    help: str,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    return field(default=default, metadata={"help": help, "range": (low, high), "choices": choices})


def kind_of(spec: Field[Any]) -> Any:
    """The type of a field, without its `| None`."""
    return (get_args(spec.type) or (spec.type,))[0]


def checked(spec: Field[Any], value: Any) -> Any:
    """`value` as the field's type, or an error that says what the field takes."""
    kind, (low, high), choices = kind_of(spec), spec.metadata["range"], spec.metadata["choices"]
    if value is None and spec.default is None:
        return None
    if kind is str and isinstance(value, str):
        if choices and value.lower() not in choices:
            raise unknown(spec.name, value, choices)
        return value.lower() if choices else str(value)
    if kind in (int, float) and isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if kind is bool and isinstance(value, bool):
        return value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if kind in (int, float) and is_number and low <= value <= high and kind(value) == value:
        return kind(value)
    wanted = {
        str: " or ".join(choices) or "text",
        bool: "true or false",
        int: f"a whole number from {low:g} to {high:g}",
        float: f"a number from {low:g} to {high:g}",
    }
    raise InputError(f"{spec.name} must be {wanted[kind]}, not {reprlib.repr(value)}")


class Checked:
    """The base of a frozen dataclass whose fields are all `option`s."""

    __dataclass_fields__: Any

    def __post_init__(self) -> None:
        for spec in fields(self):  # type: ignore[arg-type]
            object.__setattr__(self, spec.name, checked(spec, getattr(self, spec.name)))

    @classmethod
    def spec(cls, name: object) -> Field[Any]:
        found: Field[Any] = cls.__dataclass_fields__.get(name, MISSING)
        if found is MISSING:  # type: ignore[comparison-overlap]
            raise unknown("key", name, cls.__dataclass_fields__)
        return found

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            cls.spec(name)
        return cls(**values)
