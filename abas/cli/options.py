"""Flags, made from the fields of `Settings`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from abas.schema import kind_of
from abas.settings import PRESETS, Settings

PATH = click.Path(path_type=Path)
SEARCH_ONLY = ("sampler", "trials", "min_steps")


def settings[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """A flag for each named setting. A flag that is not given is None."""

    def decorate(command: F) -> F:
        for spec in map(Settings.spec, reversed(names)):
            kind, choices = kind_of(spec), spec.metadata["choices"]
            default = f" [default: {spec.default}]" if spec.default else ""
            command = click.option(
                f"--{spec.name.replace('_', '-')}",
                type=click.Choice(choices, case_sensitive=False) if choices else kind,
                is_flag=True if kind is bool else None,
                default=None,
                help=spec.metadata["help"] + default,
            )(command)
        return command

    return decorate


def task[F: Callable[..., Any]](without: tuple[str, ...] = ()) -> Callable[[F], F]:
    """The two domains, and every setting."""
    options = [
        click.option(
            "--source", type=PATH, required=True, help="Labelled: class folders, a list or a CSV."
        ),
        click.option(
            "--target", type=PATH, required=True, help="Unlabelled: a folder, a list or a CSV."
        ),
        click.option("--config", type=PATH, help="A YAML file of settings. Flags override it."),
        click.option(
            "--preset",
            type=click.Choice(list(PRESETS)),
            help="The ABAS or the REDA paper's setting.",
        ),
        settings(*(spec.name for spec in fields(Settings) if spec.name not in without)),
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


out = click.option("--out", type=PATH, required=True, help="A new folder for the run.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
precision = click.option(
    "--precision",
    type=click.Choice(Settings.spec("precision").metadata["choices"]),
    default="auto",
    help=Settings.spec("precision").metadata["help"],
)
