"""Options shared by several commands, mainly those that control file parsing."""

from collections.abc import Callable
from dataclasses import fields
from functools import reduce, wraps

import click

from workbench.io.reading import SEPARATORS, Reading

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]

INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator equivalent to `decorators` stacked in the order given."""
    return lambda command: reduce(
        lambda inner, decorator: decorator(inner), decorators[::-1], command
    )


def parse_assignments(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    """Parse the values of a repeated NAME=VALUE option, as its click callback."""
    pairs = [[part.strip() for part in text.partition("=")] for text in values]
    params = {name: value for name, _, value in pairs if name and value}
    if len(params) < len(values):
        raise click.BadParameter("write each parameter once, as in w=2*pi/365.25")
    return params


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"there is no encoding {name!r}") from None
    return name


_READING_OPTIONS = [
    click.option(
        "--separator",
        type=click.Choice(list(SEPARATORS)),
        metavar="MARK",
        help="One of , ; | tab space.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--date-format", metavar="FORMAT", help="As in %d/%m/%Y, or serial, or none."),
    click.option(
        "--na", metavar="[COLUMN=]TEXT", multiple=True, help="A code for missing, such as -99.99."
    ),
    click.option(
        "--not-na", metavar="TEXT", multiple=True, help="A real value that resembles such a code."
    ),
    click.option(
        "--header-line",
        type=click.IntRange(0),
        metavar="N",
        help="The line that names the columns, from 1; 0 if there is none.",
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option(
        "--encoding",
        type=_validate_encoding,
        metavar="NAME",
        help="If not UTF-8, UTF-16 or Windows-1252.",
    ),
]


def add_reading_options(command: Callback) -> Callback:
    """Add the parsing options to `command`, which receives them as one argument, `reading`."""

    @wraps(command)
    def invoke_with_reading(**arguments: object) -> None:
        options = {field.name: arguments.pop(field.name) for field in fields(Reading)}
        command(reading=Reading(**options), **arguments)  # type: ignore[arg-type]

    return compose_decorators(*_READING_OPTIONS)(invoke_with_reading)
