"""Make Click commands from annotated functions.

Typer does the same, but importing it and Pydantic would lengthen each command's start by a fifth.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import click


@dataclass(frozen=True)
class Argument:
    """Marks a parameter, within ``Annotated``, as one that is given by its position."""

    help: str


class Option:
    """Marks a parameter as an option. The default flag is ``--name``, and for a bool also ``--no-name``."""

    def __init__(self, *flags: str, help: str, metavar: str | None = None) -> None:
        self.flags, self.help, self.metavar = flags, help, metavar


class Commands(click.Group):
    """A group of commands, which its help lists in the order in which they were added."""

    def __init__(self, name: str, summary: str) -> None:
        super().__init__(name, help=summary, short_help=summary, no_args_is_help=True)

    def add(self, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
        """Decorate a function, to make it a command whose help is its docstring."""

        def register(function: Callable[..., None]) -> Callable[..., None]:
            self.add_command(_Command(name or function.__name__, function))
            return function

        return register

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class _Command(click.Command):
    def __init__(self, name: str, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters.values()
        super().__init__(name, callback=function, help=function.__doc__, short_help=function.__doc__)
        self.params = [_parameter(each) for each in parameters]
        marks = {each.name.upper(): get_args(each.annotation)[1] for each in parameters}
        self.arguments = [(name, mark.help) for name, mark in marks.items() if isinstance(mark, Argument)]

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Arguments"):
            formatter.write_dl(self.arguments)


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    kind, mark = get_args(parameter.annotation)
    if isinstance(kind, UnionType):  # with None
        kind = get_args(kind)[0]
    settings: dict[str, Any] = {"required": parameter.default is parameter.empty}
    if not settings["required"]:
        settings["default"] = parameter.default
    if repeated := get_origin(kind) is list:
        kind = get_args(kind)[0]
        settings["callback"] = lambda _context, _parameter, values: list(values or ()) or None
    settings["type"] = click.Path(path_type=Path) if kind is Path else get_args(kind) or kind
    if isinstance(mark, Argument):
        return click.Argument([parameter.name], nargs=-1 if repeated else 1, **settings)
    word = parameter.name.replace("_", "-")
    flags = mark.flags or (f"--{word}/--no-{word}" if kind is bool else f"--{word}",)
    return click.Option(
        [*flags, parameter.name],
        help=mark.help,
        metavar=mark.metavar,
        multiple=repeated,
        is_flag=kind is bool or None,
        show_default=bool(settings.get("default")),
        **settings,
    )
