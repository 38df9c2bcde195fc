"""Make Click commands from annotated functions.

Typer does much the same, but has no lists with commas or ranges, which most commands here take.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

_LONGEST_RANGE = 100_000  # numbers; a longer one is a slip, and would fill the memory


@dataclass(frozen=True)
class Argument:
    """Marks a parameter, within ``Annotated``, as one that is given by its position."""

    help: str


class Option:
    """Marks a parameter as an option. The default flag is ``--name``, and for a bool also ``--no-name``.

    A ``Literal`` is a choice, and a ``list`` may be repeated. With ``commas``, each use of a list's option
    may give several values, and whole numbers may be ranges such as 1-13.
    """

    def __init__(self, *flags: str, help: str, metavar: str | None = None, commas: bool = False) -> None:
        self.flags, self.help, self.metavar, self.commas = flags, help, metavar, commas


def comma_list(given: str | Iterable[str] | None) -> list[str]:
    """Return the values in a text, or in several, that have commas between them."""
    text = given if isinstance(given, str) else ",".join(given or ())
    return [value for value in map(str.strip, text.split(",")) if value]


def whole_numbers(text: str) -> range:
    """Return what a text such as 7 or 1-13 stands for, with both ends."""
    ends = re.fullmatch(r"(-?\d{1,18})(?: *- *(\d{1,18}))?", text)
    if ends is None:
        raise click.BadParameter(f"{text!r} is not a whole number, or a range such as 1-13.")
    first, last = int(ends[1]), int(ends[2] or ends[1])
    if last < first:
        raise click.BadParameter(f"The range {text} runs backwards. Write {last}-{first}.")
    return range(first, last + 1)


class _CommaList(click.ParamType):
    name = "list"

    def __init__(self, each: click.ParamType) -> None:
        self.each = each

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        if not (texts := comma_list(str(value))):
            self.fail("It needs at least one value.")
        if self.each is not click.INT:
            return [self.each.convert(text, param, ctx) for text in texts]
        ranges = [whole_numbers(text) for text in texts]
        if sum(map(len, ranges)) > _LONGEST_RANGE:
            self.fail(f"It takes at most {_LONGEST_RANGE:,} numbers.")
        return [number for numbers in ranges for number in numbers]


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
    if get_origin(kind) in (Union, UnionType):  # with None
        kind = get_args(kind)[0]
    settings: dict[str, Any] = {"required": parameter.default is parameter.empty}
    if not settings["required"]:
        settings["default"] = parameter.default
    if repeated := get_origin(kind) in (list, Sequence):
        kind = get_args(kind)[0]
        settings["callback"] = lambda _context, _parameter, values: list(values or ()) or None
    settings["type"] = _click_type(kind)
    if isinstance(mark, Option) and mark.commas:
        settings["type"] = _CommaList(settings["type"])
        settings["callback"] = lambda _context, _parameter, lists: list(chain(*lists)) or None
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


def _click_type(kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind), case_sensitive=False)
    if get_origin(kind) is tuple:
        return get_args(kind)
    return {Path: click.Path(path_type=Path), int: click.INT, float: click.FLOAT, bool: click.BOOL}.get(
        kind, click.STRING
    )
