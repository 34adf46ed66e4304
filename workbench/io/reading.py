"""The options that control how a data file is parsed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """The parsing options that the user gave. Those left unset are inferred from the file."""

    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()
    sheet: str | None = None
    encoding: str | None = None
    not_na: tuple[str, ...] = ()
    header_line: int | None = None


SEPARATORS = frozendict({"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "})
